"""Rolls under a steady load: one broker at a time, with nothing lost and no failed write."""

import os

from kube import eventually, image, repository
from operations import (
    assert_intact,
    await_message,
    await_restart,
    create_topic,
    images,
    may_evict,
    one_down_at_a_time,
    request_restart,
    uids,
)
from traffic import partitions


def test_an_upgrade_a_bad_image_and_a_rollback(operator, demo, traffic):
    old, new, bad = image("broker"), f"{image('broker')}-next", f"{repository('broker')}:mistyped"
    with traffic.ledger(demo) as ledger, one_down_at_a_time(demo):
        ledger.await_progress()
        # The spec names no image, so it follows the chart.
        operator.install(f"brokerImage.tag={os.environ['E2E_TAG']}-next")
        eventually("the upgrade", lambda: images(demo) == [new] * 3)
        assert demo.await_ready()["image"] == new
        eventually(
            "the preferred leaders",
            lambda: all(p.leader == p.replicas[0] for p in partitions(ledger.bootstrap, ledger.topic).values()),
        )

        untouched = uids(demo)[:2]
        demo.apply(image=bad)
        assert "demo-2" in demo.await_reason("ImagePullFailed")["message"]
        ledger.await_progress()
        assert (images(demo), uids(demo)[:2]) == ([new, new, bad], untouched)

        demo.apply(image=old)
        eventually("the broken pod to be mended", lambda: images(demo)[2:] == [old])
        operator.namespace.kubectl("delete", "pods", "--all", "--wait=false")
        assert demo.await_ready()["updatedReplicas"] == 3
        assert images(demo) == [old] * 3
        ledger.await_progress()
    assert_intact(ledger)
    assert {"Rolling", "PodEvicted"} <= demo.event_reasons()

    lives = demo.lives()
    operator.install()
    demo.apply()
    demo.await_ready()
    assert demo.lives() == lives


def test_a_blocked_restart_says_why_and_is_done_once(demo, traffic):
    demo.apply(minInsyncReplicas=2)
    demo.await_ready()
    create_topic(traffic.bootstrap(demo), "one-replica", 3, 1)
    eventually("the budget to open", lambda: may_evict(demo, 1))
    with traffic.ledger(demo) as ledger, one_down_at_a_time(demo):
        ledger.await_progress()
        before = uids(demo)
        demo.namespace.kubectl("create", "quota", "two-pods", "--hard=pods=2")
        eventually("the quota", lambda: demo.namespace.get("quota", "two-pods").get("status"))
        demo.namespace.kubectl("delete", "pod", "demo-0")
        token = request_restart(demo)
        await_message(demo, "RollBlocked", "too few other replicas are in sync for", "Progressing")
        assert not may_evict(demo, 1)
        assert uids(demo) == before[1:]

        demo.namespace.kubectl("delete", "quota", "two-pods")
        await_restart(demo, token)
        ledger.await_progress()
    assert_intact(ledger)
    assert not set(before) & set(uids(demo))

    lives = demo.lives()
    demo.namespace.kubectl("annotate", "taffc", "demo", "taffrail.io/restart-")
    demo.apply()
    assert demo.await_ready()["restarted"] == token
    assert demo.lives() == lives
