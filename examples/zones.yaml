# Two brokers in each of three zones. A partition has a replica in every zone, so it outlives the loss of one.
apiVersion: taffrail.io/v1alpha1
kind: KafkaCluster
metadata:
  name: zonal
spec:
  replicas: 6
  rack: {topologyKey: topology.kubernetes.io/zone}
  moveBytesPerSecond: 100Mi
  storage: {size: 100Gi}
