apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: readings}
spec:
  database: plant
  table: readings
  partitions: 4
  retention: {ms: 1d}
  input: {badRows: set-aside}
  columns:
    - {name: sensor, type: string, category: tag}
    - {name: temp, type: double}
    - {name: pressure, type: double}
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: plant}
spec:
  database: plant
  definition: |
    minutes := readings -> (aggregate avg(temp) as temp, max(pressure) as pressure by sensor size = 1m window_cols = true)
    latest := readings -> (store table by sensor keep = newest)
    overheated := readings -> (alert when temp > 85 by sensor for = 10s) -> (store stream)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: rollups}
spec: {database: plant, table: minutes, mode: live}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: alerts}
spec: {database: plant, table: overheated, mode: live}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: warehouse}
spec: {topics: [rollups]}
---
# Nobody joins this one, so that there is some trouble to see.
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: pager}
spec: {topics: [alerts]}
