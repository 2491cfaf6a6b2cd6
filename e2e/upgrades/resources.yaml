# What the cluster on loopback holds. workload.py computes the expected results from the same numbers.
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: rows}
spec:
  table: rows
  partitions: 4
  columns: [{name: device, type: string, category: tag}, {name: n, type: int64}]
  # No partition may turn idle under 0.1.0, which would drop its next rows as late.
  watermark: {idleTimeout: 1h}
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: forwarded}
spec:
  table: forwarded
  columns: [{name: device, type: string, category: tag}, {name: n, type: int64}]
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: derived}
spec:
  definition: |
    latest := rows -> (store table by device)
    sums := rows -> (aggregate sum(n) as total by n % 10 as digit)
    windows := rows -> (aggregate sum(n) as total size = 10s window_cols = true)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: rows}
spec: {table: rows, mode: live}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: sampled}
spec:
  table: rows
  mode: live
  processor: {name: tumbling-time-sampling-processor, parameters: {tumbling-time.interval-seconds: "15"}}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: busy}
spec: {topics: [rows], user: app}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: stopped-on-rows}
spec: {topics: [rows]}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: stopped-on-sampled}
spec: {topics: [sampled]}
---
apiVersion: v1
kind: Secret
metadata: {name: passwords}
stringData: {app: not-a-secret-of-app, auditor: not-a-secret-of-auditor}
---
apiVersion: runnel.dev/v1alpha1
kind: User
metadata: {name: app}
spec:
  passwordSecret: {name: passwords, key: app}
  grants: [{privileges: [SELECT, INSERT], database: default}]
---
apiVersion: runnel.dev/v1alpha1
kind: User
metadata: {name: auditor}
spec:
  passwordSecret: {name: passwords, key: auditor}
  grants: [{privileges: [SELECT], database: default, table: latest}]
