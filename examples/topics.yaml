# Topics for the cluster in cluster.yaml.
apiVersion: taffrail.io/v1alpha1
kind: KafkaTopic
metadata:
  name: orders
spec:
  clusterRef: {name: demo}
  partitions: 6
  replicationFactor: 3
  config:
    retention.ms: 2592000000 # 30 days
    min.insync.replicas: 2
---
# The latest record of each key, under a name that Kubernetes does not allow.
apiVersion: taffrail.io/v1alpha1
kind: KafkaTopic
metadata:
  name: customers
spec:
  clusterRef: {name: demo}
  topicName: Customers_v1
  partitions: 3
  config:
    cleanup.policy: compact
---
# Deleting this resource deletes the topic and its records.
apiVersion: taffrail.io/v1alpha1
kind: KafkaTopic
metadata:
  name: scratch
spec:
  clusterRef: {name: demo}
  replicationFactor: 1
  deletionPolicy: Delete
