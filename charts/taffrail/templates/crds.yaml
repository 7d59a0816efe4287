{{- /* Helm never upgrades what is in a chart's crds/ directory, so these are templates. Each is marked to be kept. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
