apiVersion: runnel.dev/v1alpha1
kind: StorageCluster
metadata: {name: plant}
spec: {}
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: readings}
spec: {cluster: plant, database: plant, table: readings, partitions: 4}
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: recent}
spec:
  cluster: plant
  database: plant
  definition: recent := readings -> (store stream retention = 7d)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: readings}
spec: {cluster: plant, database: plant, table: readings, mode: live}
---
apiVersion: runnel.dev/v1alpha1
kind: User
metadata: {name: workers}
spec:
  cluster: plant
  grants: [{privileges: [SELECT], database: plant}]
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: workers}
spec: {cluster: plant, topics: [readings], user: workers}
