{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "taffrail.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "taffrail.selectorLabels" . | nindent 6 }}
{{- end }}
