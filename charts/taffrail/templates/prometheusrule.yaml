{{- if .Values.monitoring.prometheusRule }}
{{- $monitoring := .Values.monitoring }}
{{- $changes := $monitoring.alerts | default dict }}
{{- $groups := list }}
{{- $names := list }}
{{- range $path, $_ := .Files.Glob "monitoring/*.rules.yaml" }}
  {{- range $group := ($.Files.Get $path | fromYaml).groups }}
    {{- $rules := list }}
    {{- range $rule := $group.rules }}
      {{- $names = append $names $rule.alert }}
      {{- $change := get $changes $rule.alert | default dict }}
      {{- $expr := replace "\"console-consumer-.*\"" ($monitoring.ignoredGroups | default "" | quote) $rule.expr }}
      {{- /* Under the detail `broker` there is no group's label, which a pattern that matches "" would ignore. */}}
      {{- $expr = replace "{consumergroup!~\"\"}" "" $expr }}
      {{- if hasKey $change "threshold" }}
        {{- $expr = regexReplaceAllLiteral "[0-9.]+$" $expr (toString $change.threshold) }}
      {{- end }}
      {{- $labels := merge (include "taffrail.strings" $change.labels | fromJson) $rule.labels }}
      {{- $_ := mergeOverwrite $rule (pick $change "for") (dict "expr" $expr "labels" $labels) }}
      {{- with $monitoring.runbookURL }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
      {{- end }}
      {{- if dig "enabled" true $change }}{{ $rules = append $rules $rule }}{{ end }}
    {{- end }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- range $name, $_ := $changes }}
  {{- if not (has $name $names) }}
    {{- fail (printf "monitoring.alerts has %q, but the alerts are: %s" $name (join ", " $names)) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "taffrail.monitoringMetadata" (list . "alerts" $monitoring.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
