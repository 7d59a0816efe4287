apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "taffrail.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "taffrail.name" . }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
rules:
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
  # The operator writes settings into the metadata. It must also hold every right that it grants to brokers.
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
  # The peer Secret is created once and never changed.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  # Only a pod that serves nothing is deleted, and only a claim that never got a volume.
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, delete]
  # Only an Event tells why a pod could not be created.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "taffrail.name" . }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "taffrail.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "taffrail.name" . }}
    namespace: {{ .Release.Namespace | quote }}
