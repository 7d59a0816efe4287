"""A broker's own files and its copy of the metadata, on a real filesystem with no room left."""

import errno
import secrets
from pathlib import Path

import pytest
from cluster import Cluster


def fill(volume):
    with pytest.raises(OSError) as full, (volume / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_a_broker_restarts_and_saves_snapshots(spawn, tmp_path):
    mount_point = tmp_path / "small"
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec sleep infinity'
    holder = spawn("tmpfs", "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point)
    holder.await_line("mounted")
    volume = Path(f"/proc/{holder.pid}/root{mount_point}")

    cluster = Cluster(tmp_path / "cluster-full", size=1)
    try:
        (broker,) = cluster.brokers
        cluster.start()
        cluster.stop()
        # All but the logs moves onto the small volume.
        roomy, broker.data = broker.data, volume / "data"
        (broker.data / "metadata").mkdir(parents=True)
        for path in [roomy / "volume.json", *(roomy / "metadata").iterdir()]:
            (broker.data / path.relative_to(roomy)).write_bytes(path.read_bytes())
        (broker.data / "logs").symlink_to(roomy / "logs")

        chunks = set()
        for _ in range(5):
            fill(volume)
            cluster.start()
            fill(volume)
            # A registration holds the rack, and two of this size take a snapshot.
            broker.settings["broker.rack"] = secrets.token_urlsafe(23_000)
            cluster.create_topic()
            chunks |= set((broker.data / "metadata").glob("*-*"))
            cluster.kill()
        assert len(chunks) >= 2
    finally:
        cluster.close()
