# The chart fills in the labels of its own cluster, and the limits that it is given.
groups:
  - name: runnel
    rules:
      - alert: RunnelHasNoCoordinator
        expr: absent(runnel_raft_leader{$CLUSTER, region="catalog"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A Runnel cluster has no majority, or cannot be scraped. kubectl get storageclusters -A -o wide tells which."
      - alert: RunnelRegionsUnavailable
        expr: max by (namespace, runnel_cluster) (runnel_regions_unavailable{$CLUSTER}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} regions of {{ $labels.namespace }}/{{ $labels.runnel_cluster }} cannot be read or written."
      - alert: RunnelRegionsUnderReplicated
        expr: max by (namespace, runnel_cluster) (runnel_regions_under_replicated{$CLUSTER}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} regions of {{ $labels.namespace }}/{{ $labels.runnel_cluster }} have too few copies."
      - alert: RunnelBackupStale
        expr: time() - max by (namespace, runnel_cluster) (runnel_last_backup_timestamp_seconds{$CLUSTER}) > $BACKUP_AGE_SECONDS
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.runnel_cluster }} has no recent backup. See the logs of its CronJob's pods."
      - alert: RunnelDiskFilling
        expr: runnel_disk_room_bytes{$CLUSTER} / runnel_disk_size_bytes{$CLUSTER} < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.namespace }}/{{ $labels.pod }} has less than 15% left."
      - alert: RunnelDiskFull
        expr: runnel_disk_room_bytes{$CLUSTER} == 0
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.namespace }}/{{ $labels.pod }} is full, so it takes no more rows."
      - alert: RunnelSyncsSlow
        expr: histogram_quantile(0.99, rate(runnel_sync_seconds_bucket{$CLUSTER}[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.namespace }}/{{ $labels.pod }} takes over 250 ms to sync."
      - alert: RunnelConsumersLagging
        expr: >-
          max by (namespace, runnel_cluster, topic, group)
          (runnel_subscription_lag_seconds{$CLUSTER} and runnel_subscription_consumers{$CLUSTER} > 0) > $LAG_SECONDS
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on topic {{ $labels.topic }}."
      - alert: RunnelSubscriptionLostRows
        expr: sum by (namespace, runnel_cluster, topic, group) (increase(runnel_subscription_lost_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention removed rows of topic {{ $labels.topic }} before group {{ $labels.group }} got them."
      - alert: RunnelSubscriptionRejectingRows
        expr: sum by (namespace, runnel_cluster, topic, group) (increase(runnel_subscription_rejected_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is giving up on rows of topic {{ $labels.topic }}. Their database's _rejected has them."
      - alert: RunnelConnectorHeldBack
        expr: max by (namespace, runnel_cluster, group) (runnel_connector_held_back{$CLUSTER}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The connector {{ $labels.group }} moves no rows. Its Sink's or Source's status has the cause."
      - alert: RunnelSourceLostRows
        expr: sum by (namespace, runnel_cluster, group) (increase(runnel_connector_lost_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka removed records before the connector {{ $labels.group }} had read them."
      - alert: RunnelPipelineLagging
        expr: max by (namespace, runnel_cluster, output) (runnel_pipeline_lag_seconds{$CLUSTER}) > $LAG_SECONDS
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} is {{ $value | humanizeDuration }} behind."
      - alert: RunnelPipelineFailingRows
        expr: sum by (namespace, runnel_cluster, output) (increase(runnel_pipeline_failed_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} is leaving rows out. Its Pipeline's status has the error."
      - alert: RunnelPipelineDroppingRows
        expr: sum by (namespace, runnel_cluster, output) (increase(runnel_pipeline_dropped_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} is dropping late or failed rows. Its database's _rejected has them."
      - alert: RunnelPipelineCorrectingRows
        expr: >-
          sum by (namespace, runnel_cluster, output) (increase(runnel_pipeline_corrected_rows_total{$CLUSTER}[15m]))
          / sum by (namespace, runnel_cluster, output) (increase(runnel_pipeline_read_rows_total{$CLUSTER}[15m])) > 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the rows of {{ $labels.output }} correct a result that has gone out. A longer lateness would wait for them."
      - alert: RunnelRowsRejected
        expr: sum by (namespace, runnel_cluster, database) (increase(runnel_rejected_rows_total{$CLUSTER}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Rows that could not be used are entering {{ $labels.database }}._rejected."
      - alert: RunnelSidecarLagging
        expr: runnel_buffer_lag_seconds{$CLUSTER} > $LAG_SECONDS
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} has rows that the cluster does not."
      - alert: RunnelSidecarFilling
        expr: runnel_buffer_used_bytes{$CLUSTER} / runnel_buffer_limit_bytes{$CLUSTER} > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} will soon refuse writes."
      - alert: RunnelSidecarSetRowsAside
        expr: runnel_buffer_set_aside_rows{$CLUSTER} > 0
        labels: {severity: warning}
        annotations:
          summary: "The cluster refused {{ $value }} rows from {{ $labels.namespace }}/{{ $labels.pod }}. See runnel buffer list."
