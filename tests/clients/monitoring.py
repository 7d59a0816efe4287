"""Reads a broker's probes and metrics."""

import re
from http.client import HTTPConnection

from waiting import DEADLINE_S

SAMPLE = re.compile(r"([a-zA-Z_:][\w:]*(?:\{.*\})?) (\S+)")


def get(address: str, path: str) -> tuple[int, str]:
    connection = HTTPConnection(address, timeout=DEADLINE_S)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def metrics(address: str) -> dict[str, float]:
    """By name and labels, as they are printed. Fails on a malformed line, and on a series that comes twice."""
    status, text = get(address, "/metrics")
    assert status == 200
    samples: dict[str, float] = {}
    for line in text.splitlines():
        if line and not line.startswith("#"):
            sample = SAMPLE.fullmatch(line)
            assert sample, f"malformed: {line}"
            assert sample[1] not in samples, f"twice: {line}"
            samples[sample[1]] = float(sample[2])
    return samples
