# With this, a name prefix or suffix also reaches the fields that refer to a resource.
nameReference:
  - group: runnel.dev
    kind: StorageCluster
    fieldSpecs:
      - {group: runnel.dev, path: spec/cluster}
  - group: runnel.dev
    kind: Topic
    fieldSpecs:
      - {group: runnel.dev, kind: ConsumerGroup, path: spec/topics}
      - {group: runnel.dev, kind: Sink, path: spec/topic}
  - group: runnel.dev
    kind: User
    fieldSpecs:
      - {group: runnel.dev, kind: ConsumerGroup, path: spec/user}
  - kind: Secret
    fieldSpecs:
      - {group: runnel.dev, kind: User, path: spec/passwordSecret/name}
      - {group: runnel.dev, kind: StorageCluster, path: spec/tls/secretName}
      - {group: runnel.dev, kind: StorageCluster, path: spec/backup/secretName}
      - {group: runnel.dev, kind: StorageCluster, path: spec/restoreFrom/secretName}
      - {group: runnel.dev, kind: Sink, path: spec/postgres/secretName}
      - {group: runnel.dev, kind: Sink, path: spec/mysql/secretName}
      - {group: runnel.dev, kind: Sink, path: spec/objectStore/secretName}
      - {group: runnel.dev, kind: Sink, path: spec/kafka/secretName}
      - {group: runnel.dev, kind: Sink, path: spec/http/secretName}
      - {group: runnel.dev, kind: Source, path: spec/mqtt/secretName}
      - {group: runnel.dev, kind: Source, path: spec/kafka/secretName}
