apiVersion: v2
name: runnel
description: A Runnel storage cluster with its streams, pipelines, topics, consumer groups and users
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [streaming, iot, subscription]
