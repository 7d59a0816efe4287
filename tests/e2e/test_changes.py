"""Edits of a running cluster: by its owner, and by others."""

import itertools
import json

from confluent_kafka.admin import AdminClient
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


def test_a_change_that_needs_new_pods_is_reported_and_not_half_done(demo, traffic):
    bootstrap, lives = traffic.bootstrap(demo), demo.lives()
    [before] = demo.objects("statefulsets")
    [files] = demo.objects("configmaps")
    demo.apply(
        replicas=5,
        image="localhost/never-pulled:1",
        storage={"size": "2Gi"},
        listeners=[{"name": "plain", "port": 9093}],
        config={"num.network.threads": 2, "num.partitions": 7},
    )
    ready = demo.await_reason("ChangeNotApplied")
    assert ready["status"] == "False"
    for field in "replicas", "image", "storage.size", "listeners", "config[num.network.threads]":
        assert f"spec.{field} (" in ready["message"]
    assert demo.lives() == lives

    # Neither a new StatefulSet nor a new pod picks up any of it.
    demo.namespace.kubectl("delete", "statefulset", "demo", "--cascade=orphan")
    [after] = eventually("a new StatefulSet", lambda: demo.objects("statefulsets"))
    assert after["spec"] == before["spec"]
    [container] = demo.replace_pod(0)["spec"]["containers"]
    assert container["image"] == before["spec"]["template"]["spec"]["containers"][0]["image"]
    assert demo.objects("configmaps")[0]["data"] == files["data"]
    assert default_layout(bootstrap) == (1, 3)
    assert "ChangeNotApplied" in demo.event_reasons()

    # The growth never happened, so taking it back is no shrinking.
    demo.apply()
    demo.await_ready()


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
    demo.apply(paused=True, config={"num.partitions": 9})
    demo.await_reason("Paused")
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
    ]:
        scratch.apply(**spec)
        assert words in scratch.await_reason("InvalidSpec")["message"]
        demo.apply(config={"num.partitions": len(words)})
        demo.await_ready()
    assert scratch.objects("all,configmaps,secrets") == []
