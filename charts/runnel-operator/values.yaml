# One image holds the operator, the storage node and the sidecar. Build it from the repository's Dockerfile.
image:
  repository: runnel
  # Empty is the chart's appVersion.
  tag: ""
  # For the operator. Nodes and sidecars take theirs from their StorageCluster.
  pullSecrets: []

# One reconciles at a time. All of them serve the webhook.
replicas: 2

# Empty is all namespaces. With a list, the operator has no right to Secrets or workloads in any other.
watchNamespaces: []

crds:
  # Turn this off for a second release, or if crds/runnel.dev.yaml is applied in another way.
  install: true

sidecar:
  # The webhook, which sees only pods that have the label runnel.dev/inject.
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# The operator's, as a filter in the form of RUST_LOG.
logLevel: info
# text or json. Nodes and sidecars follow it, so a change restarts the nodes, one at a time.
logFormat: text

resources:
  requests: {cpu: 20m, memory: 64Mi}

nodeSelector: {}
tolerations: []
priorityClassName: ""

# These need the Prometheus Operator.
monitoring:
  # Whatever your Prometheus selects its monitors and rules by.
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false

networkPolicy:
  # Leaves the webhook open, since the API server has no address that a policy could name.
  enabled: false
  # Who may read the metrics, as NetworkPolicy peers.
  from: []
