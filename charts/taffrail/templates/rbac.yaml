{{- /* What the operator may do in each namespace that it watches. */}}
{{- define "taffrail.namespacedRules" -}}
- apiGroups: [taffrail.io]
  resources: [kafkaclusters]
  verbs: [get, list, watch]
- apiGroups: [taffrail.io]
  resources: [kafkaclusters/status]
  verbs: [patch]
# For owner references that block a foreground deletion.
- apiGroups: [taffrail.io]
  resources: [kafkaclusters/finalizers]
  verbs: [update]
- apiGroups: [taffrail.io]
  resources: [kafkatopics, kafkausers]
  verbs: [list, watch]
- apiGroups: [taffrail.io]
  resources: [kafkatopics/status, kafkausers/status]
  verbs: [patch]
# The operator writes settings, topics and users into the metadata. It must also hold every right that it grants to brokers.
- apiGroups: [taffrail.io]
  resources: [kafkametadata]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch, update, delete]
# A cluster's objects. Giving an orphaned one its owner back takes the right to delete it.
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps, serviceaccounts, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# By name only. It changes none but its own: the listeners' certificates, and users' passwords.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, patch]
# Only a pod that serves nothing is deleted, and only a claim that never got a volume.
- apiGroups: [""]
  resources: [pods, persistentvolumeclaims]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Only an Event tells why a pod could not be created, or that an earlier leader has kept a topic.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- /* What it may read outside any namespace: a node's rack and address, and a volume's reclaim policy. */}}
{{- define "taffrail.clusterRules" -}}
- apiGroups: [""]
  resources: [nodes, persistentvolumes]
  verbs: [get]
{{- end }}

{{- /* RBAC cannot limit a create to one name. */}}
{{- define "taffrail.electionRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "taffrail.name" . | quote }}]
  verbs: [get, update]
{{- end }}

{{- $name := include "taffrail.globalName" . }}
{{- $rules := include "taffrail.namespacedRules" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "taffrail.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
{{- range include "taffrail.namespaces" . | fromJsonArray }}
{{ include "taffrail.grant" (dict "root" $ "name" $name "namespace" . "rules" $rules) }}
{{- else }}
{{ include "taffrail.grant" (dict "root" $ "name" $name "rules" $rules) }}
{{- end }}
{{- $rules = include "taffrail.electionRules" . }}
{{ include "taffrail.grant" (dict "root" . "name" (print $name "-election") "namespace" .Release.Namespace "rules" $rules) }}
{{- if .Values.rbac.readNodesAndVolumes }}
{{ include "taffrail.grant" (dict "root" . "name" (print $name "-reads") "rules" (include "taffrail.clusterRules" .)) }}
{{- end }}
