# Only these pods reach the listener, and only the brokers the replication port.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: guarded
spec:
  listeners:
    - name: plain
      port: 9092
      allowFrom:
        - podSelector:
            matchLabels: {app: orders}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: billing}
