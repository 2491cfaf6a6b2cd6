# What the folders beside this file were made with.
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: readings}
spec:
  table: readings
  partitions: 2
  columns: [{name: sensor, type: string, category: tag}, {name: n, type: int64}]
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: brief}
spec: {table: brief, retention: {bytes: 1}}
---
apiVersion: runnel.dev/v1alpha1
kind: Stream
metadata: {name: ticks}
spec: {table: ticks, columns: [{name: n, type: int64}], watermark: {lateness: 0s}}
---
apiVersion: runnel.dev/v1alpha1
kind: Pipeline
metadata: {name: derived}
spec:
  definition: |
    latest := readings -> (store table by sensor)
    total := readings -> (aggregate sum(n) as n)
    minutes := ticks -> (aggregate sum(n) as n size = 1m)
    others := ticks -> (filter by n > 100)
    pairs := (join ticks with others by n = n within = 1h) -> (project l_n as n) -> (store stream)
    waiting := later -> (store stream)
    events := (topic partitions = 1)
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: all}
spec: {mode: live, table: readings}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: current}
spec: {mode: live, table: latest}
---
apiVersion: runnel.dev/v1alpha1
kind: Topic
metadata: {name: thinned}
spec: {mode: live, table: ticks, processor: {name: tumbling-time-sampling-processor}}
---
apiVersion: runnel.dev/v1alpha1
kind: ConsumerGroup
metadata: {name: declared}
spec: {topics: [all], user: reader, reset: {id: once, to: earliest}}
---
apiVersion: v1
kind: Secret
metadata: {name: reader}
stringData: {password: not-a-secret}
---
apiVersion: runnel.dev/v1alpha1
kind: User
metadata: {name: reader}
spec:
  passwordSecret: {name: reader}
  grants: [{privileges: [SELECT], database: default, table: readings}]
