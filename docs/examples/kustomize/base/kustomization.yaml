apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [plant.yaml]
configurations: [references.yaml]
