"""Replacing, growing, keeping and restoring the brokers' volumes."""

import subprocess
import uuid
from pathlib import Path

import pytest
from kube import Cluster, Namespace, eventually, run
from operations import assert_intact, await_message, create_topic, one_down_at_a_time, patch, uids
from traffic import await_in_sync, partitions


def hibernate(cluster):
    patch(cluster, "taffc", cluster.name, {"spec": {"mode": "Hibernated"}})
    assert cluster.await_reason("Hibernated", "Hibernated")["status"] == "True"


def test_each_volume_in_turn_is_replaced_and_then_the_cluster_hibernates(demo, traffic):
    claims = uids(demo, "pvc")
    with traffic.ledger(demo) as ledger, one_down_at_a_time(demo):
        ledger.await_progress(100)
        demo.namespace.kubectl("annotate", "pvc", "--selector=taffrail.io/cluster=demo", "taffrail.io/replace=true")
        eventually("three new claims", lambda: len(set(uids(demo, "pvc")) - set(claims)) == 3)
        await_in_sync(ledger)
        cluster_id = demo.await_ready()["clusterID"]
        ledger.await_progress()
    assert_intact(ledger)

    kept = uids(demo, "pvc,services")
    hibernate(demo)
    assert demo.objects("pods") == []
    patch(demo, "taffc", "demo", {"spec": {"mode": "Running"}})
    assert demo.await_ready()["clusterID"] == cluster_id
    assert uids(demo, "pvc,services") == kept
    assert_intact(ledger)


def test_an_only_copy_is_not_replaced(demo, traffic):
    claims, bootstrap = uids(demo, "pvc"), traffic.bootstrap(demo)
    create_topic(bootstrap, "only-copy", 1, 1)
    claim = f"data-demo-{partitions(bootstrap, 'only-copy')[0].leader}"
    demo.namespace.kubectl("annotate", "pvc", claim, "taffrail.io/replace=true")
    assert "only-copy-0" in demo.await_reason("ReplaceBlocked")["message"]
    demo.namespace.kubectl("annotate", "pvc", claim, "taffrail.io/replace-")
    demo.await_ready()
    assert uids(demo, "pvc") == claims
    assert not any("deletionTimestamp" in found["metadata"] for found in demo.objects("pvc"))


@pytest.mark.sandbox
def test_growth_and_the_reclaim_policy(scratch):
    """The sandbox's volumes are directories, so the test does the storage driver's part."""
    scratch.apply(replicas=1)
    scratch.await_ready()
    lives, [stateful_set], claim = scratch.lives(), uids(scratch, "statefulsets"), f"data-{scratch.name}-0"

    scratch.apply(replicas=1, storage={"size": "2Gi"})
    await_message(scratch, "ApplyFailed", f"cannot grow claim {claim} to spec.storage.size")
    assert uids(scratch, "statefulsets") == [stateful_set]
    # The growth never happened, so taking it back is no shrinking.
    scratch.apply(replicas=1)
    scratch.await_reason("ReclaimPolicyRetain", "VolumesRetained")

    volume = scratch.namespace.get("pvc", claim)["spec"]["volumeName"]
    patch(scratch, "pv", volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    patch(scratch, "storageclass", "standard", {"allowVolumeExpansion": True})
    try:
        scratch.apply(replicas=1, storage={"size": "2Gi"})
        await_message(scratch, "GrowingVolumes", "from 1Gi to 2Gi")
    finally:
        patch(scratch, "storageclass", "standard", {"allowVolumeExpansion": False})
    patch(scratch, "pvc", claim, {"status": {"capacity": {"storage": "2Gi"}}}, "--subresource=status")
    assert scratch.await_ready()["storage"]["size"] == "2Gi"
    [successor] = scratch.objects("statefulsets")
    assert successor["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] == "2Gi"
    owners = lambda: [owner["uid"] for owner in scratch.objects("pods")[0]["metadata"].get("ownerReferences", [])]  # noqa: E731
    eventually("the pod to be adopted", lambda: owners() == [successor["metadata"]["uid"]])
    assert scratch.lives() == lives

    warning = scratch.await_reason("ReclaimPolicyDelete", "VolumesRetained")
    assert "ReclaimPolicyDelete" in scratch.event_reasons()
    assert warning["message"].endswith(f"""'{{"spec":{{"persistentVolumeReclaimPolicy":"Retain"}}}}' {volume}""")


def restore_claim(namespace, claim, directory):
    """Makes a claim like this one, whose volume is a copy. With a CSI driver it would name a VolumeSnapshot."""
    volume = Namespace("").get("pv", claim["spec"]["volumeName"])["spec"]
    name = f"restored-{uuid.uuid4().hex[:8]}"
    source = Path(volume["local"]["path"])
    subprocess.run(["cp", "-a", directory / source.name, source.with_name(name)], check=True)
    volume |= {"local": {"path": str(source.with_name(name))}, "claimRef": None}
    namespace.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
    labels = {key: claim["metadata"]["labels"][key] for key in ("taffrail.io/cluster", "app.kubernetes.io/managed-by")}
    metadata = {"name": claim["metadata"]["name"], "labels": labels}
    spec = claim["spec"] | {"volumeName": name}
    namespace.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})


@pytest.mark.sandbox
def test_a_backup_is_restored_in_another_namespace(demo, traffic, tmp_path):
    """The steps of docs/backup.md. Nothing but the volumes is copied."""
    cluster_id = demo.await_ready()["clusterID"]
    with traffic.ledger(demo) as ledger:
        ledger.await_progress(100)
    hibernate(demo)
    claims = demo.objects("pvc")
    for claim in claims:
        run("cp", "-a", demo.namespace.get("pv", claim["spec"]["volumeName"])["spec"]["local"]["path"], tmp_path)
    patch(demo, "taffc", "demo", {"spec": {"mode": "Running"}})

    restored = Cluster(Namespace(f"{demo.namespace.name}-restored"), "demo")
    restored.namespace.create()
    try:
        for claim in claims:
            restore_claim(restored.namespace, claim, tmp_path)
        restored.apply()
        annotation = await_message(restored, "MetadataMissing", "Brokers [0, 1, 2] serve nothing").split()[-1]
        restored.namespace.kubectl("annotate", "taffc", "demo", annotation)
        assert restored.await_ready()["clusterID"] == cluster_id
        assert_intact(ledger, traffic.bootstrap(restored))
        with traffic.ledger(restored) as later:
            later.await_progress()
        assert_intact(later)
    finally:
        restored.namespace.delete()
    demo.await_ready()
