"""What the sandbox's API server recorded of the writes of service accounts."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from kube import Operator


class Write(NamedTuple):
    verb: str
    resource: str
    namespace: str
    name: str


class Writes:
    """Every write that an operator asks for from now on, also one that is refused or changes nothing."""

    def __init__(self, operator: Operator) -> None:
        self._log = Path(os.environ["KUBE_SANDBOX_AUDIT_LOG"])
        self._start = self._log.stat().st_size
        self._user = f"system:serviceaccount:{operator.namespace.name}:taffrail-operator"
        self.renewal = Write("update", "leases", operator.namespace.name, "taffrail-operator")

    def so_far(self) -> Counter[Write]:
        with self._log.open("rb") as log:
            # From the end of the line that was the last, or was being written, at the start.
            log.seek(max(self._start - 1, 0))
            lines = log.read().split(b"\n")[1:-1]
        events = (json.loads(line) for line in lines if self._user.encode() in line)
        return Counter(
            Write(event["verb"], *(event["objectRef"].get(key, "") for key in ("resource", "namespace", "name")))
            for event in events
            if event["user"]["username"] == self._user
        )
