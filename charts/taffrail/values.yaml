# docs/reference.md is made from this file: a key with a comment above it is one row.

image:
  # The operator's image.
  repository: taffrail-operator
  # Empty means the chart's appVersion.
  tag: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

brokerImage:
  # The image of a KafkaCluster that names none.
  repository: taffrail-broker
  # Empty means the chart's appVersion.
  tag: ""

# The only namespaces in which the operator works and has rights, at most 50. They must exist. Empty means all.
watchNamespaces: []

# One replica works, and the others stand by. Brokers serve and fail over with none.
replicas: 2

crds:
  # Set to false if you apply crds/ yourself, or if another release has installed them.
  install: true

rbac:
  # Lets the operator get Nodes and PersistentVolumes, which belong to no namespace.
  readNodesAndVolumes: true

flowSchema:
  # Gives Lease renewals a share of the API server that other requests cannot use up.
  install: true
  # Lower wins. Kubernetes matches its own components up to 900, and all other service accounts at 9000.
  matchingPrecedence: 1000
  # The size of that share. Kubernetes gives 10 to its own leader elections.
  concurrencyShares: 10

monitoring:
  # Installs PodMonitors for the operator and for the brokers of every watched namespace. Needs the Prometheus Operator.
  podMonitor: false
  # How often they are scraped.
  interval: 30s
  # Puts prometheus.io annotations on the operator's pods, for a Prometheus that looks for those.
  scrapeAnnotations: false
  # Installs the alerts as a PrometheusRule. Needs the Prometheus Operator.
  prometheusRule: false
  # Added to the PodMonitors and the PrometheusRule, for a Prometheus that selects them by label.
  labels: {}
  # Changes to alerts, by name: `for`, `threshold`, `labels` or `enabled`.
  alerts: {}
  # Groups whose whole id matches this regular expression raise no alert for lag.
  ignoredGroups: console-consumer-.*
  # Where you publish docs/monitoring.md. Each alert then links to its runbook.
  runbookURL: ""
  # Installs the Grafana dashboard as a ConfigMap.
  dashboard: false
  # That ConfigMap's labels. Grafana's sidecar looks for this one.
  dashboardLabels: {grafana_dashboard: "1"}

# The operator's log level: error, warn, info, debug or trace.
logLevel: info

# The operator's resources.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}

# For the operator's pods, as are the values below. Brokers take theirs from the KafkaCluster's spec.pod.
imagePullSecrets: []
# Added to the chart's own labels.
podLabels: {}
# The pods' annotations.
podAnnotations: {}
# As in a pod.
nodeSelector: {}
# As in a pod. The replicas prefer different nodes without it.
affinity: {}
# As in a pod.
tolerations: []
# As in a pod.
priorityClassName: ""
# The pods' securityContext.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
