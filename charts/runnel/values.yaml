# This chart needs the chart runnel-operator. docs/reference.md has the fields of every spec.

# The StorageCluster's name. If empty, it is the release's name.
clusterName: ""
# The StorageCluster's spec. Its volumes outlive the release unless deletionPolicy is Delete.
cluster: {}
  # replicas: 3
  # storage: {size: 100Gi}

# A StorageCluster to attach to, as name or namespace/name, instead of creating one.
existingCluster: ""

# Each of these maps a resource's name to its spec, without `cluster`.
# Helm rounds an integer of over 15 digits, so quote a time in us or ns.
streams: {}
  # weather: {database: nyc, table: weather, partitions: 4}
pipelines: {}
  # latest: {database: nyc, definition: "latest := weather -> (store table by origin keep = newest)"}
topics: {}
  # readings: {database: nyc, table: weather, mode: live}
consumerGroups: {}
  # dashboard: {topics: [readings], user: dashboard}
sinks: {}
  # warehouse: {topic: readings, credentials: dashboard-credentials, postgres: {url: "postgresql://db/metrics", table: weather, secretName: db-login}}
sources: {}
  # fleet: {stream: nyc.weather, credentials: fleet-credentials, mqtt: {url: "mqtts://broker", topics: ["weather/#"]}}
users: {}
  # dashboard: {grants: [{privileges: [SELECT], database: nyc}]}

monitoring:
  # The labels by which your Prometheus selects its monitors and rules.
  labels: {}
  # Scrapes the nodes and the sidecars, as a User that can read only metrics. Needs the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
  # Alerting rules. They also need the Prometheus Operator.
  alerts:
    enabled: false
    # The lag that raises an alert, for a pipeline, a sidecar, or a group that has consumers.
    lagSeconds: 600
    # With cluster.backup, the age of the last backup that raises an alert. This suits one a day.
    backupAgeSeconds: 93600
  # A ConfigMap for Grafana's dashboard loader. One dashboard shows all clusters.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

networkPolicy:
  # Lets in the pods of this namespace and of those that the cluster allows, and the operator. With cluster.external,
  # it lets anyone reach the client ports.
  enabled: false
  # Other clients to let in, as NetworkPolicy peers. List Prometheus here.
  from: []

test:
  # The image for `helm test`. If empty, the operator supplies its own image when it injects the test pod's
  # sidecar. Set it if sidecar injection is turned off.
  image: ""
