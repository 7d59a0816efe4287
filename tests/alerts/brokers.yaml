# For `promtool test rules`. Each fault begins in minute 10, and is over by minute 71.
rule_files: [../../charts/taffrail/monitoring/brokers.rules.yaml]
tests:
  - name: TaffrailBrokerDown
    input_series:
      - series: taffrail_broker_up{namespace="shop",taffrail_io_cluster="demo",instance="a",id="0"}
        values: 1x80
      - series: taffrail_broker_up{namespace="shop",taffrail_io_cluster="demo",instance="a",id="2"}
        values: 1x9 0x60 1x10
    alert_rule_test:
      - {alertname: TaffrailBrokerDown, eval_time: 14m}
      - alertname: TaffrailBrokerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, id: "2"}
            exp_annotations: {summary: "Broker 2 of shop/demo is down."}
      - {alertname: TaffrailBrokerDown, eval_time: 80m}
  - name: TaffrailClusterSilent
    input_series:
      - series: up{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 1x80
      - series: kafka_brokers{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 3x9 stale _x59 3x10
    alert_rule_test:
      - {alertname: TaffrailClusterSilent, eval_time: 11m}
      - alertname: TaffrailClusterSilent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "No broker reports on shop/demo."}
      - {alertname: TaffrailClusterSilent, eval_time: 80m}
  - name: TaffrailScrapeFailing
    input_series:
      - series: up{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 1x9 0x60 1x10
      - series: up{instance="other"}
        values: 0x80
    alert_rule_test:
      - {alertname: TaffrailScrapeFailing, eval_time: 14m}
      - alertname: TaffrailScrapeFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo cannot be scraped."}
      - {alertname: TaffrailScrapeFailing, eval_time: 80m}
  - name: TaffrailPartitionsOffline
    input_series:
      - series: kafka_controller_kafkacontroller_offlinepartitionscount{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 4x60 0x10
      - series: kafka_controller_kafkacontroller_offlinepartitionscount{namespace="shop",instance="other-kafka"}
        values: 5x80
    alert_rule_test:
      - {alertname: TaffrailPartitionsOffline, eval_time: 10m}
      - alertname: TaffrailPartitionsOffline
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "4 partitions of shop/demo have no leader."}
      - {alertname: TaffrailPartitionsOffline, eval_time: 80m}
  - name: TaffrailUnderMinISR
    input_series:
      - series: kafka_server_replicamanager_underminisrpartitioncount{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 2x60 0x10
      - series: kafka_server_replicamanager_underminisrpartitioncount{namespace="shop",taffrail_io_cluster="demo",instance="b"}
        values: 0x9 1x60 0x10
    alert_rule_test:
      - {alertname: TaffrailUnderMinISR, eval_time: 10m}
      - alertname: TaffrailUnderMinISR
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "3 partitions of shop/demo refuse writes at acks=all."}
      - {alertname: TaffrailUnderMinISR, eval_time: 80m}
  - name: TaffrailUnderReplicated
    input_series:
      - series: kafka_server_replicamanager_underreplicatedpartitions{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 7x60 0x10
      - series: kafka_server_replicamanager_underreplicatedpartitions{namespace="shop",instance="other-kafka"}
        values: 5x80
    alert_rule_test:
      - {alertname: TaffrailUnderReplicated, eval_time: 24m}
      - alertname: TaffrailUnderReplicated
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "7 partitions of shop/demo lack a replica."}
      - {alertname: TaffrailUnderReplicated, eval_time: 80m}
  - name: TaffrailUncleanElection
    input_series:
      - series: kafka_controller_controllerstats_uncleanleaderelections_total{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 1x70
    alert_rule_test:
      - {alertname: TaffrailUncleanElection, eval_time: 9m}
      - alertname: TaffrailUncleanElection
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "An unclean election in shop/demo may have lost records."}
      - {alertname: TaffrailUncleanElection, eval_time: 80m}
  - name: TaffrailConsumerLagging
    input_series:
      - series: taffrail_consumergroup_lag_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a",consumergroup="billing",topic="orders",partition="0"}
        values: 299x9 600x60 299x10
      - series: taffrail_consumergroup_lag_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a",consumergroup="billing",topic="orders",partition="1"}
        values: 0x80
      - series: taffrail_consumergroup_lag_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a",consumergroup="console-consumer-7",topic="orders",partition="0"}
        values: 900x80
    alert_rule_test:
      - {alertname: TaffrailConsumerLagging, eval_time: 14m}
      - alertname: TaffrailConsumerLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, consumergroup: billing, topic: orders}
            exp_annotations: {summary: "Group billing is 10m 0s behind on orders in shop/demo."}
      - {alertname: TaffrailConsumerLagging, eval_time: 80m}
  - name: TaffrailTransactionHanging
    input_series:
      - series: kafka_server_replicamanager_partitionswithlatetransactionscount{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 2x60 0x10
    alert_rule_test:
      - {alertname: TaffrailTransactionHanging, eval_time: 14m}
      - alertname: TaffrailTransactionHanging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "A transaction holds back readers of 2 partitions of shop/demo."}
      - {alertname: TaffrailTransactionHanging, eval_time: 80m}
  - name: TaffrailProduceErrors
    input_series:
      - series: taffrail_requests_total{namespace="shop",taffrail_io_cluster="demo",instance="a",api="Produce"}
        values: 0+100x80
      - series: taffrail_request_errors_total{namespace="shop",taffrail_io_cluster="demo",instance="a",api="Produce",error="MESSAGE_TOO_LARGE"}
        values: 0+1x9 109+100x60 6109x10
    alert_rule_test:
      - {alertname: TaffrailProduceErrors, eval_time: 19m}
      - alertname: TaffrailProduceErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, error: MESSAGE_TOO_LARGE}
            exp_annotations: {summary: "Writes to shop/demo fail with MESSAGE_TOO_LARGE."}
      - {alertname: TaffrailProduceErrors, eval_time: 80m}
  - name: TaffrailConnectionsNearLimit
    input_series:
      - series: taffrail_connections{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 900x9 950x60 900x10
      - series: taffrail_connections_limit{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 1000x80
    alert_rule_test:
      - {alertname: TaffrailConnectionsNearLimit, eval_time: 14m}
      - alertname: TaffrailConnectionsNearLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo has 95% of its connections in use."}
      - {alertname: TaffrailConnectionsNearLimit, eval_time: 80m}
  - name: TaffrailCertificateExpiring
    input_series:
      - series: taffrail_certificate_expiry_timestamp_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a",listener="public",certificate="server"}
        values: 605370x70 9000000x10
    alert_rule_test:
      - {alertname: TaffrailCertificateExpiring, eval_time: 19m}
      - alertname: TaffrailCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, listener: public, certificate: server}
            exp_annotations: {summary: "The server certificate of listener public of shop/demo expires soon."}
      - {alertname: TaffrailCertificateExpiring, eval_time: 80m}
  - name: TaffrailDiskFilling
    input_series:
      - series: taffrail_disk_available_bytes{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 16x9 10x60 16x10
      - series: taffrail_disk_size_bytes{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 100x80
    alert_rule_test:
      - {alertname: TaffrailDiskFilling, eval_time: 19m}
      - alertname: TaffrailDiskFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo has used 90% of its volume."}
      - {alertname: TaffrailDiskFilling, eval_time: 80m}
  - name: TaffrailDiskFull
    input_series:
      - series: taffrail_disk_full{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 1x60 0x10
    alert_rule_test:
      - {alertname: TaffrailDiskFull, eval_time: 10m}
      - alertname: TaffrailDiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo has a full volume, and refuses writes."}
      - {alertname: TaffrailDiskFull, eval_time: 80m}
  - name: TaffrailDiskSlow
    input_series:
      - series: taffrail_sync_duration_seconds_bucket{namespace="shop",taffrail_io_cluster="demo",instance="a",le="0.1"}
        values: 0+100x9 900x60 1000+100x10
      - series: taffrail_sync_duration_seconds_bucket{namespace="shop",taffrail_io_cluster="demo",instance="a",le="1"}
        values: 0+100x80
      - series: taffrail_sync_duration_seconds_bucket{namespace="shop",taffrail_io_cluster="demo",instance="a",le="+Inf"}
        values: 0+100x80
    alert_rule_test:
      - {alertname: TaffrailDiskSlow, eval_time: 19m}
      - alertname: TaffrailDiskSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo syncs slowly."}
      - {alertname: TaffrailDiskSlow, eval_time: 80m}
  - name: TaffrailDiskStalled
    input_series:
      - series: taffrail_disk_stall_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0.5x9 60x60 0.5x10
    alert_rule_test:
      - {alertname: TaffrailDiskStalled, eval_time: 10m}
      - alertname: TaffrailDiskStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo has a disk that does not answer."}
      - {alertname: TaffrailDiskStalled, eval_time: 80m}
  - name: TaffrailDamageFound
    input_series:
      - series: taffrail_damage_found_total{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 1x70
    alert_rule_test:
      - {alertname: TaffrailDamageFound, eval_time: 9m}
      - alertname: TaffrailDamageFound
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo found damage in a log."}
      - {alertname: TaffrailDamageFound, eval_time: 80m}
  - name: TaffrailReplicaDamaged
    input_series:
      - series: taffrail_damaged_replicas{namespace="shop",taffrail_io_cluster="demo",instance="a",topic="orders"}
        values: 0x9 1x60 0x10
    alert_rule_test:
      - {alertname: TaffrailReplicaDamaged, eval_time: 19m}
      - alertname: TaffrailReplicaDamaged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo, instance: a, topic: orders}
            exp_annotations: {summary: "Broker a of shop/demo cannot repair its copy of orders."}
      - {alertname: TaffrailReplicaDamaged, eval_time: 80m}
  - name: TaffrailNoController
    input_series:
      - series: kafka_controller_kafkacontroller_activecontrollercount{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 1x9 0x60 1x10
      - series: kafka_controller_kafkacontroller_activecontrollercount{namespace="shop",taffrail_io_cluster="demo",instance="b"}
        values: 0x80
    alert_rule_test:
      - {alertname: TaffrailNoController, eval_time: 11m}
      - alertname: TaffrailNoController
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo}
            exp_annotations: {summary: "shop/demo has no controller."}
      - {alertname: TaffrailNoController, eval_time: 80m}
  - name: TaffrailLeaseNotRenewed
    input_series:
      - series: taffrail_lease_age_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 2x9 30x60 2x10
      - series: taffrail_lease_duration_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 6x80
    alert_rule_test:
      - {alertname: TaffrailLeaseNotRenewed, eval_time: 10m}
      - alertname: TaffrailLeaseNotRenewed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo cannot renew its Lease."}
      - {alertname: TaffrailLeaseNotRenewed, eval_time: 80m}
  - name: TaffrailFencedWhileAlive
    input_series:
      - series: taffrail_false_fences_total{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 1x70
    alert_rule_test:
      - {alertname: TaffrailFencedWhileAlive, eval_time: 9m}
      - alertname: TaffrailFencedWhileAlive
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo was fenced although it ran."}
      - {alertname: TaffrailFencedWhileAlive, eval_time: 80m}
  - name: TaffrailMetadataStalled
    input_series:
      - series: taffrail_metadata_stall_seconds{namespace="shop",taffrail_io_cluster="demo",instance="a"}
        values: 0x9 60x60 0x10
    alert_rule_test:
      - {alertname: TaffrailMetadataStalled, eval_time: 10m}
      - alertname: TaffrailMetadataStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, taffrail_io_cluster: demo, instance: a}
            exp_annotations: {summary: "Broker a of shop/demo cannot save the metadata."}
      - {alertname: TaffrailMetadataStalled, eval_time: 80m}
