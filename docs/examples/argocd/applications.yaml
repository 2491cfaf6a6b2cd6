apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: runnel-operator, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/runnel.git
    path: charts/runnel-operator
    helm:
      valuesObject:
        image: {repository: runnel}
  destination: {server: https://kubernetes.default.svc, namespace: runnel-system}
  # No ignoreDifferences is needed: the chart leaves out the one field that the operator sets.
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: plant, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/runnel.git
    path: docs/examples/kustomize/base
  destination: {server: https://kubernetes.default.svc, namespace: default}
  # Any order converges, so there are no sync waves.
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [SkipDryRunOnMissingResource=true]
    retry: {limit: 10}
