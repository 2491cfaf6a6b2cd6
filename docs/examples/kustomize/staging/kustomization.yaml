apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
namePrefix: staging-
patches:
  - target: {kind: Stream}
    patch: |
      - {op: add, path: /spec/retention, value: {ms: 1d}}
