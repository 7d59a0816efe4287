# A certificate of your own, for clients outside Kubernetes that show theirs. Create both Secrets first.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: partners
spec:
  listeners:
    - name: public
      port: 9094
      type: LoadBalancer
      tls:
        secretRef: {name: kafka-example-com} # tls.key and tls.crt, for the four hosts below
      authentication:
        type: TLS
        clientCASecretRef: {name: partners-ca} # ca.crt
      bootstrap: {host: kafka.example.com}
      brokers:
        - {id: 0, host: b0.example.com}
        - {id: 1, host: b1.example.com}
        - {id: 2, host: b2.example.com}
  authorization: {type: ACL}
---
apiVersion: taffrail.io/v1alpha1
kind: KafkaUser
metadata:
  name: carrier
spec:
  clusterRef: {name: partners}
  userName: CN=tracking,O=Carrier
  authentication: {type: TLS}
  acls:
    - resource: {type: Topic, name: shipments}
      operations: [Write]
