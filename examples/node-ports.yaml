# For clients that reach the nodes. The ports are fixed here; without them, Kubernetes picks some.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: on-premises
spec:
  listeners:
    - {name: plain, port: 9092}
    - name: public
      port: 9094
      type: NodePort
      bootstrap: {nodePort: 32000}
      brokers:
        - {id: 0, nodePort: 32001}
        - {id: 1, nodePort: 32002}
        - {id: 2, nodePort: 32003}
