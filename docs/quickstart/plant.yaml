# The same file works with `kubectl apply -f` and with `runnel apply -f`.
apiVersion: runnel.dev/v1alpha1
kind: StorageCluster
metadata: {name: plant}
spec: {}
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: readings}
spec:
  cluster: plant
  database: plant
  table: readings
  partitions: 2
  columns: # A write adds the others.
    - {name: sensor, type: string, category: tag}
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: latest}
spec:
  cluster: plant
  database: plant
  definition: |
    latest := readings -> (store table by sensor keep = newest)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: readings}
spec: {cluster: plant, mode: live, database: plant, table: readings}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: dashboard}
spec: {cluster: plant, topics: [readings]}
