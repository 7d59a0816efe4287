"""The command by cluster name, as a kubectl plugin, and in the broker's image."""

import json
import os
import subprocess

from kube import DEADLINE_S, eventually


def plugin(cluster, *arguments, stdin="", code=0):
    env = {**os.environ, "PATH": f"{os.environ['E2E_PROGRAMS']}:{os.environ['PATH']}"}
    command = ["kubectl", "taffrail", "--namespace", cluster.namespace.name, *arguments]
    done = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=DEADLINE_S, check=False
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_the_plugin_finds_the_cluster_and_moves_records_through_port_forwards(demo):
    status = json.loads(plugin(demo, "status", "-ojson").stdout)
    assert status["cluster_id"] == demo.status()["clusterID"]
    assert [broker["state"] for broker in status["brokers"]] == ["up"] * 3
    sent = [f"{number}:{'x' * 1000}" for number in range(3000)]
    plugin(demo, "topic", "create", "orders", "--partitions=3", "--cluster=demo")
    plugin(demo, "produce", "orders", "-K:", stdin="\n".join(sent))
    assert sorted(plugin(demo, "consume", "orders", "-K:").stdout.splitlines()) == sorted(sent)
    assert "not found" in plugin(demo, "status", "--cluster=absent", code=5).stderr
    assert "only plain" in plugin(demo, "status", "--listener=absent", code=5).stderr


def test_the_image_has_the_command(demo):
    status = json.loads(demo.namespace.kubectl("exec", "demo-1", "--", "taffrail", "status", "-ojson"))
    assert status["cluster_id"] == demo.status()["clusterID"]


def test_restart_returns_once_every_pod_is_new(demo):
    before = demo.lives()
    plugin(demo, "restart", code=7)
    assert "Restarting brokers 3/3" in plugin(demo, "restart", "--yes").stderr
    assert all(life != before[pod] for pod, life in demo.lives().items())


def test_restore_brings_back_a_deleted_head(demo):
    plugin(demo, "topic", "create", "kept")
    plugin(demo, "produce", "kept", stdin="record")
    assert "nothing to restore" in plugin(demo, "restore", "--yes", code=1).stderr
    demo.namespace.kubectl("delete", "kafkametadata.taffrail.io", "demo")
    eventually("all brokers to stop", lambda: "[0, 1, 2]" in demo.await_reason("MetadataMissing")["message"])
    plugin(demo, "restore", "--yes", "--timeout=2m")
    assert plugin(demo, "consume", "kept").stdout == "record\n"
