{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "taffrail.monitoringMetadata" (list . "brokers" .Values.monitoring.labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with include "taffrail.namespaces" . | fromJsonArray }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: taffrail
      app.kubernetes.io/managed-by: taffrail-operator
  podTargetLabels: [taffrail.io/cluster]
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.monitoring.interval }}
      interval: {{ . }}
      {{- end }}
      # A pod's address changes with each restart, and its name does not.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "taffrail.monitoringMetadata" (list . "operator" .Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "taffrail.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.monitoring.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
