# One broker a node, spread over zones. An acknowledged record is on at least two disks.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: events
spec:
  replicas: 3
  defaultReplicationFactor: 3
  minInsyncReplicas: 2
  durability: Disk
  config:
    auto.create.topics.enable: false
    num.partitions: 6
  resources:
    requests: {cpu: 1, memory: 1Gi}
  storage:
    size: 100Gi
  rack: {topologyKey: topology.kubernetes.io/zone}
  listeners:
    - {name: plain, port: 9092, type: Internal}
  pod:
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {taffrail.io/cluster: events}
