"""A deleted head stops the brokers, and one annotation restores it from their volumes (rule 4)."""

from kube import eventually, is_ready

HEADS = "kafkametadata.taffrail.io"


def await_message(cluster, *parts):
    def probe():
        message = cluster.await_reason("MetadataMissing")["message"]
        return message if all(part in message for part in parts) else None

    return eventually(f"the status to say {parts}", probe)


def lose_head(cluster):
    """Returns the annotation that the status asks for, once every broker has stopped."""
    cluster.namespace.kubectl("delete", HEADS, cluster.name)
    message = await_message(cluster, "Brokers [0, 1, 2] serve nothing")
    eventually("every pod to be unready", lambda: not any(map(is_ready, cluster.objects("pods"))))
    assert f"kubectl -n {cluster.namespace.name} annotate --overwrite taffc {cluster.name} " in message
    return message.split()[-1]


def annotate(cluster, annotation):
    cluster.namespace.kubectl("annotate", "--overwrite", "taffc", cluster.name, annotation)


def test_a_deleted_head_is_restored_once_for_each_request(scratch, traffic):
    scratch.apply()
    cluster_id = scratch.await_ready()["clusterID"]
    with traffic.ledger(scratch) as ledger:
        ledger.await_progress(100)
        first = lose_head(scratch)
        halted = scratch.lives()
        annotate(scratch, f"{first},waive=7")
        await_message(scratch, "refused: broker 7 is waived")
        annotate(scratch, first)
        assert scratch.await_ready()["clusterID"] == cluster_id
        assert scratch.lives() == halted
        ledger.await_progress()
    assert ledger.failures == []

    second = lose_head(scratch)
    assert second != first
    assert not scratch.namespace.get(HEADS, scratch.name)
    annotate(scratch, f"{second},waive=1")
    assert scratch.await_ready()["clusterID"] == cluster_id
    assert ledger.verify() == ledger.acknowledged
