{{- define "taffrail.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{/* For objects outside the release's namespace, where a release of the same name may have its own. */}}
{{- define "taffrail.globalName" -}}
{{ include "taffrail.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* The watched namespaces as a JSON array, the same in whatever order they were given. */}}
{{- define "taffrail.namespaces" -}}
{{- $names := list }}
{{- range .Values.watchNamespaces }}{{ $names = append $names (include "taffrail.text" .) }}{{ end }}
{{- $names | uniq | sortAlpha | toJson }}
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

{{/* A bare number in a values file arrives as a float, and would print as 2e+07. */}}
{{- define "taffrail.text" -}}
{{- if kindIs "float64" . }}{{ int64 . }}{{ else if not (kindIs "invalid" .) }}{{ . }}{{ end }}
{{- end }}

{{/* A map as JSON, with its values as strings, since a label that is 1 or true is one too. */}}
{{- define "taffrail.strings" -}}
{{- $strings := dict }}
{{- range $name, $value := . }}{{ $_ := set $strings $name (include "taffrail.text" $value) }}{{ end }}
{{- toJson $strings }}
{{- end }}

{{/* The metadata of an object for monitoring. Takes (list ROOT NAME_SUFFIX LABELS). */}}
{{- define "taffrail.monitoringMetadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "taffrail.strings" (last .) | fromJson) (include "taffrail.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{/* Takes (list IMAGE_VALUES CHART). */}}
{{- define "taffrail.image" -}}
{{- $image := first . }}
{{- $tag := include "taffrail.text" $image.tag }}
{{- printf "%s:%s" $image.repository ($tag | default (last .).AppVersion) }}
{{- end }}

{{/* A role and its binding to the operator. Takes root, name, rules and, unless it is cluster-wide, namespace. */}}
{{- define "taffrail.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $metadata := set (pick . "name" "namespace") "labels" (include "taffrail.labels" .root | fromYaml) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "taffrail.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
