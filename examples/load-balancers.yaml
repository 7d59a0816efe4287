# A load balancer for each broker and one for bootstrapping, under names of your own. The traffic is plaintext:
# client-certificates.yaml adds TLS.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: cloud
spec:
  listeners:
    - {name: plain, port: 9092}
    - name: public
      port: 9094
      type: LoadBalancer
      allowFrom:
        - ipBlock: {cidr: 192.0.2.0/24}
      service:
        externalTrafficPolicy: Local
      bootstrap:
        host: kafka.example.com
        annotations: {external-dns.alpha.kubernetes.io/hostname: kafka.example.com}
      brokers:
        - {id: 0, host: b0.example.com, annotations: {external-dns.alpha.kubernetes.io/hostname: b0.example.com}}
        - {id: 1, host: b1.example.com, annotations: {external-dns.alpha.kubernetes.io/hostname: b1.example.com}}
        - {id: 2, host: b2.example.com, annotations: {external-dns.alpha.kubernetes.io/hostname: b2.example.com}}
