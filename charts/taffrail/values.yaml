# The operator's image. An empty tag means the chart's appVersion.
image:
  repository: taffrail-operator
  tag: ""
  pullPolicy: IfNotPresent

# The image of a KafkaCluster that names none. A running cluster keeps the one that it started with.
brokerImage:
  repository: taffrail-broker
  tag: ""

# One replica works, and the others stand by. Brokers serve and fail over with none.
replicas: 1

crds:
  # Set to false if you apply crds/ yourself.
  install: true

# error, warn, info, debug or trace
logLevel: info

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}

# These are for the operator's pods. Brokers take theirs from the KafkaCluster's spec.pod.
imagePullSecrets: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
