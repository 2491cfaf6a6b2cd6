# This chart needs the chart runnel-operator. docs/reference.md has the fields of every spec.

# Empty is the release's name.
clusterName: ""
# The StorageCluster's spec. Its volumes outlive the release unless deletionPolicy is Delete.
cluster: {}
  # replicas: 3
  # storage: {size: 100Gi}

# A StorageCluster to attach to, as name or namespace/name, in place of making one.
existingCluster: ""

# Each of these maps a resource's name to its spec, without `cluster`.
# Helm rounds an integer of over 15 digits, so quote a time in us or ns.
streams: {}
  # weather: {database: nyc, table: weather, partitions: 4}
pipelines: {}
  # latest: {database: nyc, definition: "latest := weather -> (store table by origin)"}
topics: {}
  # readings: {database: nyc, table: weather, mode: live}
consumerGroups: {}
  # dashboard: {topics: [readings], user: dashboard}
users: {}
  # dashboard: {grants: [{privileges: [SELECT], database: nyc}]}

monitoring:
  # Whatever your Prometheus selects its monitors and rules by.
  labels: {}
  # For the nodes and the sidecars, with a User that reads only metrics. Needs the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
  # Likewise.
  alerts:
    enabled: false
    # For a group that has consumers, a pipeline or a sidecar.
    lagSeconds: 600
  # A ConfigMap for Grafana's dashboard loader. One serves all clusters.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

networkPolicy:
  # Lets in the pods of this namespace and of cluster.allowedNamespaces, and the operator.
  enabled: false
  # Further clients, as NetworkPolicy peers. Prometheus is one.
  from: []

test:
  # Empty has the operator supply its own, with a sidecar. Set it if the operator injects none.
  image: ""
