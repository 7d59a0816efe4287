"""Brokers die, stop, freeze and return under a steady load. Nothing acknowledged is lost, doubled or reordered."""

import signal

import pytest
from confluent_kafka import KafkaError
from ledger import Ledger
from records import attempt, error_codes, numbered, produce, values
from storage import StoredPartition
from waiting import eventually

PARTITIONS = 3
BOTH_DURABILITIES = pytest.mark.parametrize("durability", ["Disk", "Replicated"])
SHORT_LEASES = {"broker.session.timeout.ms": 2000}
NO_RETRIES = {"enable.idempotence": False, "acks": "all", "retries": 0}


def steady_load(cluster, durability="Disk", **options):
    topic = cluster.create_topic(PARTITIONS, config={"durability": durability, "segment.bytes": 50_000})
    return Ledger(cluster.bootstrap, topic, PARTITIONS, records_per_s=600, **options)


def assert_intact(cluster, ledger):
    assert not ledger.failures
    assert ledger.verify() == ledger.acknowledged
    for partition in range(PARTITIONS):
        StoredPartition(cluster, ledger.topic, partition).await_identical()


@BOTH_DURABILITIES
def test_killing_each_broker_in_turn(start_cluster, durability):
    cluster = start_cluster()
    with steady_load(cluster, durability) as ledger:
        for broker in cluster.brokers:
            ledger.await_progress()
            cluster.kill(broker.id)
            ledger.await_progress()
            cluster.start(broker.id)
            cluster.await_in_sync(ledger.topic)
        ledger.await_progress()
    assert_intact(cluster, ledger)


# The page cache outlives a process, so this must lose nothing under Replicated either.
@BOTH_DURABILITIES
def test_killing_all_brokers_at_once(start_cluster, durability):
    cluster = start_cluster()
    with steady_load(cluster, durability) as ledger:
        for _ in range(2):
            ledger.await_progress(50)
            cluster.kill()
            cluster.start()
        ledger.await_progress()
    assert_intact(cluster, ledger)


def test_stopping_all_brokers_at_once(start_cluster):
    cluster = start_cluster()
    with steady_load(cluster) as ledger:
        ledger.await_progress()
        cluster.restart()
        ledger.await_progress()
    assert_intact(cluster, ledger)


def test_sigterm_hands_over_first(start_cluster):
    """A crash could lose or double these records, which only the leader acknowledges. A handover does neither."""
    cluster = start_cluster(settings={"broker.session.timeout.ms": 600_000})
    leader_only = {"enable.idempotence": False, "acks": 1, "max.in.flight": 1, "linger.ms": 0}
    with steady_load(cluster, producer_config=leader_only) as ledger:
        for broker in cluster.brokers:
            ledger.await_progress()
            cluster.stop(broker.id)
            cluster.await_in_sync(ledger.topic)
            ledger.await_progress()
            cluster.start(broker.id)
            cluster.await_in_sync(ledger.topic)
    eventually("the last records to be committed", ledger.verify)
    assert_intact(cluster, ledger)


def test_a_frozen_leader_loses_its_lease_and_rejoins(start_cluster):
    cluster = start_cluster(settings=SHORT_LEASES)
    impatient = {"request.timeout.ms": 2000, "socket.timeout.ms": 2000, "topic.metadata.refresh.interval.ms": 500}
    with steady_load(cluster, producer_config=impatient) as ledger:
        ledger.await_progress()
        with cluster.frozen(cluster.leader(ledger.topic)):
            cluster.await_in_sync(ledger.topic)
            ledger.await_progress()
        cluster.await_in_sync(ledger.topic)
        ledger.await_progress()
    assert_intact(cluster, ledger)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
@pytest.mark.parametrize("returning", [1, 2], ids=["first_down_returns", "last_down_returns"])
def test_two_of_three_down_refuses_acks_all_until_one_returns(start_cluster, how, returning):
    cluster = start_cluster()
    probed = cluster.create_topic()
    with steady_load(cluster) as ledger:
        for broker_id in (1, 2):
            ledger.await_progress()
            (cluster.kill if how == signal.SIGKILL else cluster.stop)(broker_id)
            cluster.await_in_sync(ledger.topic)
        cluster.await_in_sync(probed)
        sent_before = [account.sent for account in ledger.accounts]

        outcomes = attempt(cluster.brokers[0].address, probed, [b"refused"], NO_RETRIES)
        assert error_codes(outcomes) == [KafkaError.NOT_ENOUGH_REPLICAS]
        for account, sent in zip(ledger.accounts, sent_before, strict=True):
            assert max(list(account.acknowledged)) < sent

        cluster.start(returning)
        ledger.await_progress()
    assert not ledger.failures
    assert ledger.verify() == ledger.acknowledged
    produce(cluster.bootstrap, probed, [b"accepted"])
    assert values(cluster.bootstrap, probed) == [b"accepted"]


def test_records_below_min_isr_stay_hidden_until_they_are_replicated(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    produce(cluster.bootstrap, topic, [b"committed"])
    cluster.stop(1, 2)
    cluster.await_in_sync(topic)
    produce(cluster.brokers[0].address, topic, [b"leader only"], {**NO_RETRIES, "acks": 1})
    assert values(cluster.brokers[0].address, topic) == [b"committed"]
    cluster.start(1)
    eventually("both records", lambda: values(cluster.bootstrap, topic) == [b"committed", b"leader only"])


def test_a_returning_broker_catches_up_and_leads_again(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[0, 1, 2]], config={"segment.bytes": 2_000_000})
    sent = numbered(10_010, size_bytes=1000)
    produce(cluster.bootstrap, topic, sent[:10])
    cluster.kill(0)
    cluster.await_in_sync(topic)
    produce(cluster.bootstrap, topic, sent[10:])

    cluster.start(0)
    cluster.await_preferred_leaders(topic)
    cluster.await_in_sync(topic)
    assert values(cluster.bootstrap, topic) == sent
    epochs = [batch.leader_epoch for batch in StoredPartition(cluster, topic).await_identical()]
    assert epochs == sorted(epochs)
    assert epochs[0] < epochs[-1]


def test_a_returning_leader_drops_what_only_it_had(start_cluster):
    cluster = start_cluster(settings=SHORT_LEASES)
    topic = cluster.create_topic(replicas=[[0, 1, 2]])
    produce(cluster.bootstrap, topic, [b"shared"])
    cluster.stop(1, 2)
    cluster.await_in_sync(topic)
    produce(cluster.brokers[0].address, topic, [b"orphan"], {**NO_RETRIES, "acks": 1})
    stored = StoredPartition(cluster, topic)
    eventually("the orphan to be written", lambda: b"orphan" in stored.content(0))
    cluster.kill(0)

    cluster.start(1, 2)
    produce(cluster.bootstrap, topic, [b"successor"])
    cluster.start(0)
    cluster.await_preferred_leaders(topic)
    assert values(cluster.bootstrap, topic) == [b"shared", b"successor"]
    assert len(stored.await_identical()) == 2
