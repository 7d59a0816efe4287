"""The metadata store's contract, against a real API server. The test itself is in crates/store."""

import subprocess

from kube import ROOT


def test_the_kubernetes_store_keeps_the_contract():
    command = ["cargo", "test", "--locked", "--workspace", "--tests", "--", "--ignored", "the_kubernetes_store"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the_kubernetes_store_keeps_the_contract ... ok" in done.stdout
