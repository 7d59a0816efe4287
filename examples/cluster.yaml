# Three brokers with 10Gi each. Clients in this namespace connect to demo-bootstrap:9092.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
spec:
  replicas: 3
