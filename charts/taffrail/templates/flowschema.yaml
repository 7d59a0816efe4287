{{- /*
By default, Lease renewals queue with every other request of every workload, and a broker that cannot renew is fenced.
Kubernetes' own leader-election level is left to the control plane.
*/}}
{{- if .Values.flowSchema.install }}
{{- $namespaces := include "taffrail.namespaces" . | fromJsonArray }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ include "taffrail.globalName" . | quote }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ int .Values.flowSchema.concurrencyShares }}
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "taffrail.globalName" . | quote }}
  labels:
    {{- include "taffrail.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ include "taffrail.globalName" . | quote }}
  matchingPrecedence: {{ int .Values.flowSchema.matchingPrecedence }}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ .Release.Namespace | quote }}, name: {{ include "taffrail.name" . | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, update]
          namespaces: [{{ .Release.Namespace | quote }}]
    # Each cluster's brokers have an account of their own, and a subject cannot match part of a name.
    - subjects:
        {{- range $namespaces }}
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ quote . }}, name: "*"}
        {{- else }}
        - kind: Group
          group: {name: "system:serviceaccounts"}
        {{- end }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, update]
          namespaces: {{ $namespaces | default (list "*") | toJson }}
{{- end }}
