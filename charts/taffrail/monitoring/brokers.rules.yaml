# Prometheus rules. Brokers' targets need the labels namespace and taffrail_io_cluster.
# Each expression ends with its threshold, which the chart can replace. The runbooks are in docs/monitoring.md.
groups:
  - name: taffrail-brokers
    rules:
      - alert: TaffrailBrokerDown
        expr: min by (namespace, taffrail_io_cluster, id) (taffrail_broker_up) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.id }} of {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} is down."
      - alert: TaffrailClusterSilent
        expr: >-
          (count by (namespace, taffrail_io_cluster) (kafka_brokers{taffrail_io_cluster!=""})
          or 0 * count by (namespace, taffrail_io_cluster) (up{taffrail_io_cluster!=""})) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No broker reports on {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }}."
      - alert: TaffrailScrapeFailing
        expr: up{taffrail_io_cluster!=""} < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} cannot be scraped.
      - alert: TaffrailPartitionsOffline
        expr: >-
          max by (namespace, taffrail_io_cluster)
          (kafka_controller_kafkacontroller_offlinepartitionscount{taffrail_io_cluster!=""}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} have no leader.
      - alert: TaffrailUnderMinISR
        expr: >-
          sum by (namespace, taffrail_io_cluster)
          (kafka_server_replicamanager_underminisrpartitioncount{taffrail_io_cluster!=""}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} refuse writes at acks=all.
      - alert: TaffrailUnderReplicated
        expr: >-
          sum by (namespace, taffrail_io_cluster)
          (kafka_server_replicamanager_underreplicatedpartitions{taffrail_io_cluster!=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} partitions of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} lack a replica.
      - alert: TaffrailUncleanElection
        expr: >-
          sum by (namespace, taffrail_io_cluster)
          (increase(kafka_controller_controllerstats_uncleanleaderelections_total{taffrail_io_cluster!=""}[1h])) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: >-
            An unclean election in
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} may have lost records.
      - alert: TaffrailConsumerLagging
        expr: >-
          max by (namespace, taffrail_io_cluster, consumergroup, topic)
          (taffrail_consumergroup_lag_seconds{consumergroup!~"console-consumer-.*"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }} in
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }}.
      - alert: TaffrailTransactionHanging
        expr: >-
          sum by (namespace, taffrail_io_cluster)
          (kafka_server_replicamanager_partitionswithlatetransactionscount{taffrail_io_cluster!=""}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A transaction holds back readers of {{ $value }} partitions of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }}.
      - alert: TaffrailProduceErrors
        expr: >-
          sum by (namespace, taffrail_io_cluster, error) (rate(taffrail_request_errors_total{api="Produce"}[5m]))
          / ignoring (error) group_left
          sum by (namespace, taffrail_io_cluster) (rate(taffrail_requests_total{api="Produce"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Writes to {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} fail with
            {{ $labels.error }}.
      - alert: TaffrailConnectionsNearLimit
        expr: taffrail_connections / taffrail_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} has
            {{ $value | humanizePercentage }} of its connections in use.
      - alert: TaffrailCertificateExpiring
        expr: >-
          min by (namespace, taffrail_io_cluster, listener, certificate)
          (taffrail_certificate_expiry_timestamp_seconds - time()) / 86400 < 7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate of listener {{ $labels.listener }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} expires soon.
      - alert: TaffrailDiskFilling
        expr: 1 - taffrail_disk_available_bytes / taffrail_disk_size_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} has used
            {{ $value | humanizePercentage }} of its volume.
      - alert: TaffrailDiskFull
        expr: taffrail_disk_full > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} has a full volume, and refuses writes.
      - alert: TaffrailDiskSlow
        expr: histogram_quantile(0.99, rate(taffrail_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} syncs slowly.
      - alert: TaffrailDiskStalled
        expr: taffrail_disk_stall_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} has a disk that does not answer.
      - alert: TaffrailDamageFound
        expr: increase(taffrail_damage_found_total[1h]) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} found damage in a log.
      - alert: TaffrailReplicaDamaged
        expr: taffrail_damaged_replicas > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} cannot repair its copy of {{ $labels.topic }}.
      - alert: TaffrailNoController
        expr: >-
          sum by (namespace, taffrail_io_cluster)
          (kafka_controller_kafkacontroller_activecontrollercount{taffrail_io_cluster!=""}) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} has no controller."
      - alert: TaffrailLeaseNotRenewed
        expr: taffrail_lease_age_seconds / taffrail_lease_duration_seconds > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} cannot renew its Lease.
      - alert: TaffrailFencedWhileAlive
        expr: increase(taffrail_false_fences_total[1h]) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} was fenced although it ran.
      - alert: TaffrailMetadataStalled
        expr: taffrail_metadata_stall_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} of
            {{ $labels.namespace }}/{{ $labels.taffrail_io_cluster }} cannot save the metadata.
