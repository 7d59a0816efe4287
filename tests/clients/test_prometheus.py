"""The chart's alerts and dashboard, in a real Prometheus. tests/e2e has the operator's part."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from cluster import unique
from monitoring import await_total, commit, get, total
from prometheus import ROOT, SHIPPED, dashboard_queries, documented_metrics, promtool, read_doc, run_prometheus
from records import attempt, consume, produce
from secured import SecuredCluster
from waiting import eventually

ODD_GROUP = 'a "quoted" \\ group,\n{über}="1"} 7'
EXPIRY = "taffrail_certificate_expiry_timestamp_seconds"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    cluster = SecuredCluster(tmp_path_factory.mktemp("secured"), 2, {"offsets.topic.num.partitions": 2})
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def prometheus(secured, tmp_path_factory):
    labels = {"namespace": "shop", "taffrail_io_cluster": "demo"}
    targets = [broker.metrics_port.address for broker in secured.brokers]
    job = {"job_name": "brokers", "static_configs": [{"targets": targets, "labels": labels}]}
    with run_prometheus(tmp_path_factory.mktemp("prometheus"), [job], [SHIPPED / "brokers.rules.yaml"]) as running:
        yield running


@pytest.mark.parametrize("part", ["brokers", "operator"])
def test_each_alert_has_a_passing_test_and_a_runbook(part):
    alerts = re.findall(r"- alert: (\w+)", (SHIPPED / f"{part}.rules.yaml").read_text())
    tests = ROOT / f"tests/alerts/{part}.yaml"
    promtool("test", "rules", tests)
    assert re.findall(r"- alertname: (\w+)\n.*\n *exp_alerts:\n", tests.read_text()) == alerts
    assert set(re.findall(r"^### (Taffrail\w+)$", read_doc("monitoring"), re.MULTILINE)) >= set(alerts)


def test_every_query_matches_and_every_metric_is_documented(secured, prometheus):
    topic = secured.create_topic(config={"max.message.bytes": 1000})
    commit(secured, ODD_GROUP, topic, [0])
    queries = dashboard_queries((SHIPPED / "dashboard.json").read_text(), "shop", "demo")
    queries = [query for query in queries if "taffrail_operator_" not in query]
    eventually("the first scrapes", lambda: prometheus.values("sum(up)") == [2])

    def all_match():
        # Rates need something to happen between two scrapes.
        secured.create_topic(name=unique("swap"))
        produce(secured.bootstrap, topic, [b"small"])
        attempt(secured.bootstrap, topic, [bytes(2000)], {"enable.idempotence": False})
        consume(secured.bootstrap, topic)
        assert prometheus.unmatched(queries + prometheus.alert_queries()) == []
        return True

    eventually("every query to match", all_match)
    wrong = ["taffrail_misspelt or vector(1)", "taffrail_build_info unless on (misspelt) vector(0)"]
    assert prometheus.unmatched(wrong) == [wrong[1], "taffrail_misspelt"]
    assert {rule["health"] for rule in prometheus.rules()} == {"ok"}
    assert [labels["consumergroup"] for labels, _ in prometheus.query("kafka_consumergroup_lag")] == [ODD_GROUP]
    assert prometheus.families() == {name for name in documented_metrics() if "_operator_" not in name}
    for broker in secured.brokers:
        promtool("check", "metrics", stdin=get(broker.metrics_port.address, "/metrics")[1])


def test_a_renewed_certificate_shows_without_a_connection(secured):
    soon = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    issued = secured.authority.issue_cert("127.0.0.1", not_after=soon)
    issued.private_key_pem.write_to_path(secured.keystore / "tls.key")
    issued.cert_chain_pems[0].write_to_path(secured.keystore / "tls.crt")
    await_total(secured, 2 * soon.timestamp(), EXPIRY, '{listener="mutual",certificate="server"}')
    assert total(secured, EXPIRY, '{listener="mutual",certificate="client_ca"}') > 2 * soon.timestamp()
