# One image holds the operator and the storage node. Build it from the repository's Dockerfile.
image:
  repository: runnel
  # Empty is the chart's appVersion.
  tag: ""
  # For the operator. Storage nodes take theirs from their StorageCluster.
  pullSecrets: []

# A filter in the form of RUST_LOG.
logLevel: info

resources:
  requests: {cpu: 20m, memory: 64Mi}

nodeSelector: {}
tolerations: []
