{{- define "taffrail.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "taffrail.selectorLabels" -}}
app.kubernetes.io/name: taffrail-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "taffrail.labels" -}}
{{ include "taffrail.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list IMAGE_VALUES CHART). A bare number in a values file arrives as a float, and would print as 2e+07. */}}
{{- define "taffrail.image" -}}
{{- $image := first . }}
{{- $tag := $image.tag }}
{{- if or (kindIs "float64" $tag) (kindIs "int64" $tag) }}{{ $tag = int64 $tag | toString }}{{ end }}
{{- printf "%s:%s" $image.repository ($tag | default (last .).AppVersion) }}
{{- end }}
