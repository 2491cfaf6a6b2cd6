# One more consumer for each 10,000 rows that the group "workers" is behind.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: workers}
spec:
  scaleTargetRef: {name: workers}
  # A declared group keeps its subscriptions, and so its lag, with no consumer at all.
  minReplicaCount: 0
  # Unless the group is `ordered`, this may be more than the number of partitions.
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Only the coordinator reports lag. `max` is for the moment when that role moves.
        query: >-
          sum(max by (topic) (runnel_subscription_lag_rows{namespace="default", runnel_cluster="plant", group="workers"}))
        threshold: "10000"
        # No answer is not the same as no lag.
        ignoreNullValues: "false"
