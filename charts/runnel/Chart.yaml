apiVersion: v2
name: runnel
description: A Runnel storage cluster with its streams, pipelines, topics, consumer groups and users
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [streaming, iot, subscription]
