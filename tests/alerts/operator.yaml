# For `promtool test rules`. Each fault begins in minute 10, and is over by minute 71.
rule_files: [../../charts/taffrail/monitoring/operator.rules.yaml]
tests:
  - name: TaffrailOperatorDown
    input_series:
      - series: taffrail_operator_leader{instance="a"}
        values: 1x9 stale _x59 1x10
    alert_rule_test:
      - {alertname: TaffrailOperatorDown, eval_time: 19m}
      - alertname: TaffrailOperatorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No replica of the Taffrail operator leads."}
      - {alertname: TaffrailOperatorDown, eval_time: 80m}
  - name: TaffrailClusterNotReady
    input_series:
      - series: taffrail_operator_cluster_ready{cluster_namespace="shop",cluster_name="demo",instance="a"}
        values: 1x9 0x60 1x10
    alert_rule_test:
      - {alertname: TaffrailClusterNotReady, eval_time: 39m}
      - alertname: TaffrailClusterNotReady
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: shop, cluster_name: demo}
            exp_annotations: {summary: "shop/demo does not run as its spec says."}
      - {alertname: TaffrailClusterNotReady, eval_time: 80m}
  - name: TaffrailRollBlocked
    input_series:
      - series: taffrail_operator_cluster_blocked{cluster_namespace="shop",cluster_name="demo",instance="a"}
        values: 0x9 1x60 0x10
    alert_rule_test:
      - {alertname: TaffrailRollBlocked, eval_time: 24m}
      - alertname: TaffrailRollBlocked
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: shop, cluster_name: demo}
            exp_annotations: {summary: "The operator cannot spare the next broker of shop/demo."}
      - {alertname: TaffrailRollBlocked, eval_time: 80m}
  - name: TaffrailTopicsNotReady
    input_series:
      - series: taffrail_operator_topics{cluster_namespace="shop",cluster_name="demo",instance="a",ready="false"}
        values: 0x9 2x60 0x10
      - series: taffrail_operator_topics{cluster_namespace="shop",cluster_name="demo",instance="a",ready="true"}
        values: 9x80
    alert_rule_test:
      - {alertname: TaffrailTopicsNotReady, eval_time: 24m}
      - alertname: TaffrailTopicsNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: shop, cluster_name: demo}
            exp_annotations: {summary: "2 KafkaTopics of shop/demo are not ready."}
      - {alertname: TaffrailTopicsNotReady, eval_time: 80m}
  - name: TaffrailUsersNotReady
    input_series:
      - series: taffrail_operator_users{cluster_namespace="shop",cluster_name="demo",instance="a",ready="false"}
        values: 0x9 2x60 0x10
      - series: taffrail_operator_users{cluster_namespace="shop",cluster_name="demo",instance="a",ready="true"}
        values: 9x80
    alert_rule_test:
      - {alertname: TaffrailUsersNotReady, eval_time: 24m}
      - alertname: TaffrailUsersNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: shop, cluster_name: demo}
            exp_annotations: {summary: "2 KafkaUsers of shop/demo are not ready."}
      - {alertname: TaffrailUsersNotReady, eval_time: 80m}
