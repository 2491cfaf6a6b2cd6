# Flux reads Ready, Reconciling and Stalled by itself, so it needs no health check.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: runnel, namespace: flux-system}
spec:
  url: https://git.example.com/platform/runnel.git
  ref: {branch: main}
  interval: 5m
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: runnel-operator, namespace: flux-system}
spec:
  releaseName: runnel-operator
  targetNamespace: runnel-system
  interval: 30m
  install: {createNamespace: true}
  driftDetection: {mode: enabled}
  chart:
    spec:
      chart: charts/runnel-operator
      sourceRef: {kind: GitRepository, name: runnel}
  values:
    image: {repository: runnel}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: plant, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: runnel}
  path: docs/examples/kustomize/base
  targetNamespace: default
  interval: 10m
  # Until the operator's definitions are there, it fails and tries again.
  retryInterval: 30s
  # Pruning loses no rows and no progress unless a deletionPolicy is Delete.
  prune: true
  wait: true
  timeout: 5m
