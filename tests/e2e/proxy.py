"""Reads from the API server through one `kubectl proxy`. Starting kubectl for every poll would take most of a core."""

import atexit
import functools
import http.client
import socket
import subprocess
import tempfile
from pathlib import Path

TIMEOUT_S = 120


@functools.cache
def _socket_path() -> Path:
    """In a private directory, since whoever connects has the rights of KUBECONFIG."""
    directory = tempfile.TemporaryDirectory(prefix="taffrail-proxy-")
    path = Path(directory.name) / "socket"
    proxy = subprocess.Popen(["kubectl", "proxy", f"--unix-socket={path}"], stdout=subprocess.PIPE, text=True)
    atexit.register(directory.cleanup)
    atexit.register(proxy.kill)
    assert proxy.stdout and proxy.stdout.readline().startswith("Starting to serve"), "kubectl proxy did not start"
    return path


def get(path: str) -> tuple[int, str]:
    """The status code and the body."""
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(TIMEOUT_S)
        connection.sock.connect(str(_socket_path()))
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()
