"""A real Prometheus finds the pods through the Kubernetes API, and runs the chart's alerts and dashboard.

It runs beside the tests, so it needs the sandbox's routes to the pods. No Prometheus Operator is installed: `job_of`
turns a PodMonitor into the scrape configuration that it stands for.
"""

import json
import os
import re

import pytest
from confluent_kafka import Consumer, Producer
from kube import CHART, DEADLINE_S, ROOT, Cluster, CommandError, eventually, run
from operations import create_topic, patch
from prometheus import dashboard_queries, documented_metrics, promtool, run_prometheus
from topics import Topic
from users import User

POD = "__meta_kubernetes_pod_"
QUICK = [
    "podMonitor=true",
    "interval=1s",
    "prometheusRule=true",
    "alerts.TaffrailBrokerDown.for=2s",
    "alerts.TaffrailConsumerLagging.for=2s",
    "alerts.TaffrailConsumerLagging.threshold=3",
]
# As docs/monitoring.md gives them.
ANNOTATED = {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9404"}}


def render(template, *values, namespace="default"):
    flags = [f"--set=monitoring.{value}" for value in values]
    text = run("helm", "template", "taffrail", CHART, "-n", namespace, f"-stemplates/{template}.yaml", *flags)
    to_json = ["kubectl", "patch", "--local", "-f-", "--type=merge", "-p{}", "-ojson"]
    return [json.loads(run(*to_json, stdin=document)) for document in text.split("---\n")[1:]]


def write_rules(path, *values):
    [rule] = render("prometheusrule", *values)
    path.write_text(json.dumps(rule["spec"]))
    return path


def keep(label, value):
    return {"action": "keep", "source_labels": [label], "regex": re.escape(value)}


def copy(source, target):
    return {"source_labels": [source], "target_label": target}


def job(name, namespaces, rules):
    found = {"role": "pod", "kubeconfig_file": os.environ["KUBECONFIG"], "namespaces": {"names": namespaces}}
    usual = [copy("__meta_kubernetes_namespace", "namespace"), copy(f"{POD}name", "pod")]
    return {"job_name": name, "kubernetes_sd_configs": [found], "relabel_configs": usual + rules}


def job_of(monitor):
    def safe(label):
        return re.sub(r"\W", "_", label)

    spec = monitor["spec"]
    [endpoint] = spec["podMetricsEndpoints"]
    within = spec.get("namespaceSelector", {"matchNames": [monitor["metadata"]["namespace"]]})
    rules = [keep(f"{POD}label_{safe(label)}", value) for label, value in spec["selector"]["matchLabels"].items()]
    rules += [keep(f"{POD}container_port_name", endpoint["port"])]
    rules += [copy(f"{POD}label_{safe(label)}", safe(label)) for label in spec.get("podTargetLabels", [])]
    rules += [copy(*rule["sourceLabels"], rule["targetLabel"]) for rule in endpoint.get("relabelings", [])]
    namespaces = [] if within.get("any") else within["matchNames"]
    return job(monitor["metadata"]["name"], namespaces, rules) | {"scrape_interval": endpoint["interval"]}


def annotation_job():
    """The convention that the annotations follow."""
    address = {"source_labels": [f"{POD}ip", f"{POD}annotation_prometheus_io_port"], "separator": ":"}
    rules = [keep(f"{POD}annotation_prometheus_io_scrape", "true"), address | {"target_label": "__address__"}]
    return job("pods", [], [*rules, {"action": "labelmap", "regex": f"{POD}label_(.+)"}])


@pytest.fixture(scope="module")
def by_annotations(tmp_path_factory):
    with run_prometheus(tmp_path_factory.mktemp("by-annotations"), [annotation_job()], []) as running:
        yield running


@pytest.fixture(scope="module")
def prometheus(operator, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    jobs = [job_of(monitor) for monitor in render("podmonitor", *QUICK, namespace=operator.namespace.name)]
    with run_prometheus(directory, jobs, [write_rules(directory / "rules.json", *QUICK)]) as running:
        yield running


@pytest.fixture(scope="module")
def watched(namespace, operator, prometheus, by_annotations):
    cluster = Cluster(namespace, "watched")
    try:
        operator.install("monitoring.scrapeAnnotations=true,monitoring.dashboard=true")
        cluster.apply(pod=ANNOTATED, config={"offsets.topic.num.partitions": 3, "group.initial.rebalance.delay.ms": 0})
        cluster.await_ready()
        for server in prometheus, by_annotations:
            eventually("Prometheus to start", server.is_ready)
        yield cluster
    finally:
        cluster.delete()
        operator.install()


def await_values(prometheus, query, expected):
    eventually(f"{query} to be {expected}", lambda: prometheus.values(query) == expected)


def await_alerts(prometheus, *expected, meanwhile=lambda: None):
    """Each is an alert's name, and some of its labels."""

    def probe():
        meanwhile()
        firing = [labels for labels in prometheus.firing() if labels.get("taffrail_io_cluster") == "watched"]
        return len(firing) == len(expected) and all(map(lambda a, b: a.items() <= b.items(), expected, firing))

    try:
        eventually(f"the alerts to be {expected}", probe)
    except AssertionError as error:
        raise AssertionError(prometheus.get("alerts")) from error


def test_by_default_the_chart_has_the_alerts_that_are_tested(tmp_path):
    rules = write_rules(tmp_path / "rules.json", "prometheusRule=true")
    for name in "brokers.yaml", "operator.yaml":
        tests = (ROOT / "tests/alerts" / name).read_text()
        (tmp_path / name).write_text(re.sub(r"rule_files: .*", f"rule_files: [{rules}]", tests))
        promtool("test", "rules", tmp_path / name)


def test_alerts_can_be_changed(tmp_path):
    down = "alerts.TaffrailBrokerDown"
    values = ["prometheusRule=true", f"{down}.labels.severity=critical", "alerts.TaffrailDiskSlow.enabled=false"]
    values += [r"ignoredGroups=test\\.[0-9]+", "runbookURL=https://example.com/monitoring"]
    rules = write_rules(tmp_path / "rules.json", *values, "alerts.TaffrailDiskFilling.threshold=0.7")
    promtool("check", "rules", rules)
    alerts = {rule["alert"]: rule for group in json.loads(rules.read_text())["groups"] for rule in group["rules"]}
    assert "TaffrailDiskSlow" not in alerts
    assert alerts["TaffrailDiskFilling"]["expr"].endswith("_bytes > 0.7")
    assert r'{consumergroup!~"test\\.[0-9]+"}' in alerts["TaffrailConsumerLagging"]["expr"]
    assert alerts["TaffrailBrokerDown"]["labels"] == {"severity": "critical"}
    assert alerts["TaffrailBrokerDown"]["annotations"]["runbook_url"].endswith("/monitoring#taffrailbrokerdown")
    for value, words in ("alerts.BrokerDown.for=1m", "the alerts are: Taffrail"), (f"{down}.for=soon", "schema"):
        with pytest.raises(CommandError, match=words):
            render("prometheusrule", "prometheusRule=true", value)


@pytest.mark.sandbox
def test_both_ways_find_the_brokers_and_the_operator(watched, prometheus, by_annotations):
    ours = f'{{namespace="{watched.namespace.name}",taffrail_io_cluster="watched"}}'
    for server in prometheus, by_annotations:
        await_values(server, f"up{ours}", [1, 1, 1])
        await_values(server, f"kafka_brokers{ours}", [3])
        await_values(server, "sum(taffrail_operator_leader)", [1])


@pytest.mark.sandbox
def test_a_stalled_consumer_fires_an_alert_until_it_reads_on(watched, prometheus, traffic):
    config = {"bootstrap.servers": traffic.bootstrap(watched)}
    create_topic(config["bootstrap.servers"], "orders", 3, 3)
    producer, sent, read = Producer(config), [], []

    def order():
        producer.produce("orders", b"order", on_delivery=lambda error, _: sent.append(error))
        assert producer.flush(DEADLINE_S) == 0

    quick = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 100, "fetch.wait.max.ms": 50}
    with Consumer(config | quick | {"group.id": "billing"}) as consumer:

        def work():
            order()
            read.extend(consumer.consume(100, 0.1))

        consumer.subscribe(["orders"])
        committed = 'count(kafka_consumergroup_current_offset{consumergroup="billing"})'
        eventually("the first commits", lambda: work() or prometheus.values(committed))
        await_alerts(prometheus, meanwhile=work)
        lagging = {"alertname": "TaffrailConsumerLagging", "consumergroup": "billing", "topic": "orders"}
        await_alerts(prometheus, lagging, meanwhile=order)
        assert prometheus.values('kafka_consumergroup_members{consumergroup="billing"}') == [1]
        await_alerts(prometheus, meanwhile=work)
        eventually("the last records", lambda: read.extend(consumer.consume(100, 0.1)) or len(read) == len(sent))
    assert not any(sent) and not any(message.error() for message in read)


@pytest.mark.sandbox
def test_a_stopped_broker_fires_an_alert_until_it_returns(watched, prometheus):
    await_alerts(prometheus)
    patch(watched, "taffc", "watched", {"spec": {"paused": True}})
    watched.await_reason("Paused", "Paused")
    watched.namespace.kubectl("scale", "statefulset/watched", "--replicas=2")
    await_alerts(prometheus, {"alertname": "TaffrailBrokerDown", "id": "2"})
    await_values(prometheus, 'kafka_brokers{taffrail_io_cluster="watched"}', [2])
    watched.namespace.kubectl("scale", "statefulset/watched", "--replicas=3")
    patch(watched, "taffc", "watched", {"spec": {"paused": False}})
    await_alerts(prometheus)


@pytest.mark.sandbox
def test_the_operators_queries_match(watched, operator, prometheus):
    """tests/clients runs the brokers' queries."""
    declared = [Topic(watched, "declared"), User(watched, "declared")]
    for resource in declared:
        resource.apply()
    dashboard = operator.namespace.get("configmap", "taffrail-dashboard")
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    queries = dashboard_queries(dashboard["data"]["taffrail.json"], watched.namespace.name, "watched")
    queries = [query for query in queries + prometheus.alert_queries() if "taffrail_operator_" in query]
    assert len(queries) > 5
    try:
        eventually("every query to match", lambda: not prometheus.unmatched(queries))
    except AssertionError as error:
        raise AssertionError(prometheus.unmatched(queries)) from error
    finally:
        for resource in declared:
            resource.delete()
    assert prometheus.families() <= documented_metrics()
