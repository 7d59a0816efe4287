# Users for the cluster in secure-cluster.yaml. This one is its super user; its password is in secure-user-admin.
apiVersion: taffrail.io/v1alpha1
kind: KafkaUser
metadata:
  name: admin
spec:
  clusterRef: {name: secure}
---
apiVersion: taffrail.io/v1alpha1
kind: KafkaUser
metadata:
  name: checkout
spec:
  clusterRef: {name: secure}
  acls:
    - resource: {type: Topic, name: orders., patternType: Prefix}
      operations: [Write, Create]
  quotas:
    producerByteRate: 1Mi
---
# A consumer that keeps the password that it has.
apiVersion: taffrail.io/v1alpha1
kind: KafkaUser
metadata:
  name: billing
spec:
  clusterRef: {name: secure}
  authentication:
    type: SCRAM-SHA-512
    passwordSecretRef: {name: billing-kafka, key: password}
  acls:
    - resource: {type: Topic, name: orders., patternType: Prefix}
      operations: [Read]
    - type: Deny
      resource: {type: Topic, name: orders.cards}
      operations: [All]
    - resource: {type: Group, name: billing}
      operations: [Read]
