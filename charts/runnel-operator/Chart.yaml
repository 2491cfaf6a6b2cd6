apiVersion: v2
name: runnel-operator
description: Runnel's custom resource definitions, and the operator that reconciles them
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [streaming, iot, subscription]
