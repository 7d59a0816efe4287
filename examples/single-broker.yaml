# For development: one broker, so no failover.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: dev
spec:
  replicas: 1
  storage: {size: 1Gi}
