"""Edits of a running cluster: by its owner, and by others."""

import itertools
import json

from confluent_kafka.admin import AdminClient, ConfigResource
from confluent_kafka.cimpl import NewTopic
from kube import eventually
from traffic import partitions

TOPICS = (f"probe-{number}" for number in itertools.count())


def default_layout(bootstrap):
    """The partitions and replicas that a topic gets now if it names neither."""
    admin, topic = AdminClient({"bootstrap.servers": bootstrap}), next(TOPICS)
    admin.create_topics([NewTopic(topic)])[topic].result()
    created = partitions(bootstrap, topic)
    return len(created), len(created[0].replicas)


def test_cluster_wide_settings_take_effect_with_no_restart(demo, traffic):
    bootstrap, lives = traffic.bootstrap(demo), demo.lives()
    demo.apply(defaultReplicationFactor=2, minInsyncReplicas=1, config={"num.partitions": 4})
    assert demo.await_ready()["updatedReplicas"] == 3
    eventually("the new defaults", lambda: default_layout(bootstrap) == (4, 2))
    demo.apply()
    demo.await_ready()
    eventually("the old defaults", lambda: default_layout(bootstrap) == (1, 3))
    assert demo.lives() == lives


def test_min_isr_and_durability_reach_the_brokers_with_no_restart(demo, traffic):
    bootstrap, lives = traffic.bootstrap(demo), demo.lives()
    admin, topic = AdminClient({"bootstrap.servers": bootstrap}), next(TOPICS)
    admin.create_topics([NewTopic(topic)])[topic].result()
    partitions(bootstrap, topic)

    def in_force():
        [answer] = admin.describe_configs([ConfigResource("topic", topic)]).values()
        if answer.exception():  # that broker may not know the topic yet
            return None
        configs = answer.result()
        return configs["min.insync.replicas"].value, configs["durability"].value

    demo.apply(minInsyncReplicas=3, durability="Replicated")
    eventually("the new settings", lambda: in_force() == ("3", "Replicated"))
    demo.apply()
    eventually("the defaults", lambda: in_force() == ("2", "Disk"))
    assert demo.lives() == lives


def test_a_bad_spec_leaves_the_running_cluster_untouched(demo):
    lives, [before], [files] = demo.lives(), demo.objects("statefulsets"), demo.objects("configmaps")
    demo.apply(replicas=5, image="localhost/never-pulled:1", config={"num.partitions": "many"})
    assert "spec.config: num.partitions" in demo.await_reason("InvalidSpec")["message"]

    # Not even a new StatefulSet picks up any of it.
    demo.namespace.kubectl("delete", "statefulset", "demo", "--cascade=orphan")
    [after] = eventually("a new StatefulSet", lambda: demo.objects("statefulsets"))
    assert after["spec"] == before["spec"]
    assert demo.objects("configmaps")[0]["data"] == files["data"]

    # Only the API server finds fault with this one.
    demo.apply(pod={"labels": {"team": "not a label"}}, listeners=[{"name": "plain", "port": 9093}])
    assert "not a label" in demo.await_reason("ApplyFailed")["message"]
    assert demo.namespace.get("service", "demo-bootstrap")["spec"]["ports"][0]["port"] == 9092
    assert demo.objects("configmaps")[0]["data"] == files["data"]

    demo.apply(formatLevel=2)
    assert "broker 0 supports levels up to 1" in demo.await_reason("FormatLevelUnsupported")["message"]
    demo.apply(formatLevel=1)
    assert demo.await_ready()["formatLevel"] == 1
    assert demo.lives() == lives


def test_foreign_labels_stay_and_our_own_fields_are_restored(demo):
    lives, kinds = demo.lives(), "statefulsets,services,configmaps,roles"
    for verb in "label", "annotate":
        demo.namespace.kubectl(verb, kinds, "--selector=taffrail.io/cluster=demo", "example.com/team=data")
    demo.namespace.kubectl("patch", "service", "demo-broker-1", "-p", '{"spec": {"publishNotReadyAddresses": false}}')
    demo.namespace.kubectl("delete", "service", "demo-pods")
    demo.namespace.kubectl("delete", "lease", "demo-controller")
    eventually(
        "our field", lambda: "publishNotReadyAddresses" in demo.namespace.get("service", "demo-broker-1")["spec"]
    )
    eventually("the Service", lambda: demo.namespace.get("service", "demo-pods"))
    eventually(
        "the Lease", lambda: demo.namespace.get("lease", "demo-controller").get("spec", {}).get("holderIdentity")
    )

    demo.apply(config={"log.retention.hours": 72})
    demo.await_ready()
    for metadata in (found["metadata"] for found in demo.objects(kinds) if found["metadata"]["name"] != "demo-pods"):
        assert metadata["labels"]["example.com/team"] == metadata["annotations"]["example.com/team"] == "data"
    assert demo.lives() == lives


def test_a_paused_cluster_is_left_alone(demo):
    demo.apply(paused=True)
    assert demo.await_reason("Paused", "Paused")["status"] == "True"
    demo.namespace.kubectl("delete", "service", "demo-pods")
    demo.apply(paused=True, config={"num.partitions": 9}, replicas=4)
    demo.await_reason("Paused")
    assert demo.objects("statefulsets")[0]["spec"]["replicas"] == 3
    assert not demo.namespace.get("service", "demo-pods")
    assert "num.partitions" not in json.dumps(demo.objects("configmaps"))

    demo.apply()
    demo.await_ready()
    assert demo.namespace.get("service", "demo-pods")


def test_a_malformed_resource_does_not_stop_the_others(demo, scratch):
    for spec, words in [
        ({"resources": {"limits": {"memory": {"not": "a quantity"}}}}, "spec.resources.limits.memory"),
        ({"config": {"log.retention.huors": 1}}, 'spec.config: unknown setting "log.retention.huors"'),
        ({"config": {"listeners": "plain://:1"}}, "spec.config: listeners is set by the operator"),
        (
            {"config": {"num.partitions": json.loads('{"a":' * 150 + "1" + "}" * 150)}},
            "num.partitions must be a string",
        ),
    ]:
        scratch.apply(**spec)
        assert words in scratch.await_reason("InvalidSpec")["message"]
        demo.apply(config={"num.partitions": len(words)})
        demo.await_ready()
    assert scratch.objects("all,configmaps,secrets") == []
