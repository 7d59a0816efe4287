# Prometheus rules for the operator.
# Each expression ends with its threshold, which the chart can replace. The runbooks are in docs/monitoring.md.
groups:
  - name: taffrail-operator
    rules:
      - alert: TaffrailOperatorDown
        expr: (sum(taffrail_operator_leader) or vector(0)) < 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No replica of the Taffrail operator leads."
      - alert: TaffrailClusterNotReady
        expr: max by (cluster_namespace, cluster_name) (taffrail_operator_cluster_ready) < 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} does not run as its spec says."
      - alert: TaffrailRollBlocked
        expr: max by (cluster_namespace, cluster_name) (taffrail_operator_cluster_blocked) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The operator cannot spare the next broker of
            {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}.
      - alert: TaffrailTopicsNotReady
        expr: max by (cluster_namespace, cluster_name) (taffrail_operator_topics{ready="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} KafkaTopics of
            {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} are not ready.
      - alert: TaffrailUsersNotReady
        expr: max by (cluster_namespace, cluster_name) (taffrail_operator_users{ready="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} KafkaUsers of
            {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} are not ready.
