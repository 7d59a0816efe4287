{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "taffrail.monitoringMetadata" (list . "dashboard" .Values.monitoring.dashboardLabels) | nindent 2 }}
data:
  taffrail.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
