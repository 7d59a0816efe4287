"""A head that is deleted or rolled back stops the brokers, and `taffrail-broker restore` brings it back (rule 4)."""

import shutil
import signal

from cluster import metadata_from
from ledger import Ledger
from programs import broker_program, run
from records import produce, values
from waiting import eventually


def restore(cluster, *ids, waive=()):
    brokers = [cluster.brokers[broker_id] for broker_id in ids] or cluster.brokers
    options = [f"--data={broker.data}" for broker in brokers] + [f"--waive={broker_id}" for broker_id in waive]
    return run(broker_program(), "restore", "--store", brokers[0].store, *options)


def done(outcome):
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


def refused(outcome):
    assert outcome.returncode == 1, outcome.stdout
    (line,) = outcome.stderr.splitlines()
    return line


def await_halt(cluster, why):
    for broker in cluster.up:
        assert broker.process.wait() == 1
        broker.expected_up = False
        last_line = broker.process.stderr.splitlines()[-1]
        assert why in last_line and "taffrail-broker restore" in last_line


def replace_store(cluster, backup=None):
    """In one step as far as the brokers can tell, as when etcd is restored."""
    store = cluster.brokers[0].store
    running = [broker.process for broker in cluster.up]
    for process in running:
        process.signal(signal.SIGSTOP)
    store.rename(store.with_name("lost store"))
    if backup:
        backup.rename(store)
    for process in running:
        process.signal(signal.SIGCONT)


def back_up_store(cluster):
    """The Leases, which keep changing, are left out."""
    store = cluster.brokers[0].store
    backup = store.with_name("backup")

    def head():
        return sorted((store / "head").iterdir())

    def copied():
        shutil.rmtree(backup, ignore_errors=True)
        before = head()
        try:
            shutil.copytree(store, backup, ignore=shutil.ignore_patterns("broker-*", "controller", ".new.*"))
        except shutil.Error:
            return False
        return head() == before

    eventually("a consistent backup", copied)
    return backup


def files_of(cluster):
    return {path: path.read_bytes() for b in cluster.brokers for path in b.data.rglob("*.log")}


def test_a_deleted_store_is_restored_under_load(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(partitions=3, config={"retention.ms": 123456789})
    cluster_id = metadata_from(cluster.bootstrap).cluster_id
    with Ledger(cluster.bootstrap, topic, 3) as ledger:
        ledger.await_progress()
        assert "locked by another broker" in refused(restore(cluster))
        replace_store(cluster)
        await_halt(cluster, "is missing from the store")
        kept = files_of(cluster)
        assert any(kept.values())

        cluster.brokers[0].launch()
        await_halt(cluster, "is missing from the store")
        assert "is given twice" in refused(restore(cluster, 0, 0, 1, 2))
        assert f"Restored cluster {cluster_id} from the copy of broker" in done(restore(cluster))
        assert "nothing to restore" in refused(restore(cluster))
        assert files_of(cluster) == kept

        cluster.start()
        ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged
    assert metadata_from(cluster.bootstrap).cluster_id == cluster_id


def test_a_rolled_back_store_gets_back_the_topics_that_it_lacks(start_cluster):
    cluster = start_cluster()
    backup = back_up_store(cluster)
    topic = cluster.create_topic(partitions=3)
    with Ledger(cluster.bootstrap, topic, 3) as ledger:
        ledger.await_progress()
        cluster.restart(0)
        ledger.await_progress()
        replace_store(cluster, backup)
        await_halt(cluster, "lacks changes already seen here")
        done(restore(cluster))
        cluster.start()
        ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged


def test_an_absent_volume_needs_a_waiver_and_may_return(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(partitions=3)
    alone = cluster.create_topic(replicas=[[2]])
    with Ledger(cluster.bootstrap, topic, 3) as ledger:
        ledger.await_progress()
        replace_store(cluster)
        await_halt(cluster, "is missing from the store")
        assert "the volume of broker 2 is absent" in refused(restore(cluster, 0, 1))
        assert "no such broker" in refused(restore(cluster, 0, 1, waive=[2, 3]))
        said = done(restore(cluster, 0, 1, waive=[2]))
        assert "Broker 2 is waived" in said and f"1 ({alone}-0)" in said

        cluster.start(0, 1)
        ledger.await_progress()
        cluster.start(2)
        cluster.await_in_sync(topic)
        cluster.kill(0)
        ledger.await_progress()
    assert ledger.failures == []
    assert ledger.verify() == ledger.acknowledged
    assert not list(cluster.brokers[2].data.glob("forked-*"))


def test_a_broker_that_went_on_along_a_fork_sets_its_logs_aside(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic(replicas=[[2, 0, 1]])
    produce(cluster.bootstrap, topic, [b"shared"])
    cluster.kill(2)
    cluster.await_in_sync(topic)
    backup = back_up_store(cluster)
    cluster.create_topic(replicas=[[0, 1]])
    produce(cluster.bootstrap, topic, [b"later"])
    replace_store(cluster, backup)
    await_halt(cluster, "lacks changes already seen here")
    # Its copy is from before the backup, so it finds nothing wrong.
    cluster.start(2)
    cluster.stop(2)

    assert "no copy is the newest" in refused(restore(cluster))
    done(restore(cluster, waive=[2]))
    cluster.start()
    cluster.await_in_sync(topic)
    (kept,) = cluster.brokers[2].data.glob("forked-*")
    assert {path.name for path in kept.iterdir()} == {"logs", "metadata"}
    cluster.stop(0, 1)
    assert cluster.leader(topic) == 2
    assert values(cluster.bootstrap, topic) == [b"shared", b"later"]


def test_volumes_of_two_clusters_are_refused(start_cluster):
    ours, theirs = start_cluster(size=1), start_cluster(size=2)
    ours.stop()
    theirs.stop()
    assert "nothing to restore" in refused(restore(ours))
    mine, other = ours.brokers[0], theirs.brokers[1]
    command = [broker_program(), "restore", "--data", mine.data]
    assert "different clusters" in refused(run(*command, other.data, "--store", mine.store))
    assert "the store holds cluster" in refused(run(*command, "--store", other.store))
    assert "volume.json" in refused(run(*command, mine.store, "--store", mine.store))


def test_a_dev_cluster_is_restored_by_its_directory(spawn, tmp_path):
    directory = tmp_path / "a directory"

    def dev():
        process = spawn("dev", broker_program(), "dev", "--dir", directory, "--port", 0)
        return process, process.await_line(r"Bootstrap servers: (\S+)")[1]

    assert "holds no dev cluster" in refused(run(broker_program(), "restore", "--dir", directory))
    process, bootstrap = dev()
    produce(bootstrap, "greetings", [b"hello"])
    process.kill()
    shutil.rmtree(directory / "store")
    assert "taffrail-broker restore" in refused(run(broker_program(), "dev", "--dir", directory, "--port", 0))
    done(run(broker_program(), "restore", "--dir", directory))
    assert values(dev()[1], "greetings") == [b"hello"]
