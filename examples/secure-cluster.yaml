# Every client logs in over TLS, and may do only what an ACL grants. Its users are in users.yaml.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: secure
spec:
  listeners:
    - name: internal
      port: 9093
      tls: {} # the operator's own CA
      authentication: {type: SCRAM-SHA-512}
  authorization:
    type: ACL
    superUsers: ["User:admin"]
  config:
    security.inter.broker.protocol: SSL
