# The main job; tests/test_weather.py states what it must give.
# weather.csv.gz holds 26,115 hourly readings from three New York airports, from the nycflights13 data set (CC0).
apiVersion: runnel.dev/v1alpha1
kind: StorageCluster
metadata: {name: plant}
spec: {}
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: weather}
spec:
  cluster: plant
  database: nyc
  table: weather
  partitions: 3
  columns:
    - {name: origin, type: string, category: tag}
    - {name: temp, type: double}
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: airports}
spec:
  cluster: plant
  database: nyc
  definition: |
    jfk := weather -> (filter by origin = "JFK") -> (store stream)
    latest := weather -> (store table by origin)
    extremes := weather -> (aggregate count(temp) as n, min(temp) as low, max(temp) as high by origin)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: readings}
spec: {cluster: plant, mode: incremental, database: nyc, table: weather, column: temp|humid}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: jfk}
spec: {cluster: plant, mode: live, database: nyc, table: jfk}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: july}
spec: {cluster: plant, database: nyc, table: weather, startTime: 2013-07-01, endTime: 2013-07-31T23:59:59Z}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: dashboard}
spec:
  cluster: plant
  topics: [readings, jfk]
