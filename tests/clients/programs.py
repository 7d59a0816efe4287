"""Finds and runs programs. None outlives the tests, even if pytest is killed."""

import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from waiting import DEADLINE_S, eventually

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
# The signal is sent when the starting *thread* ends, so programs are started from the main one.
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def broker_program() -> Path:
    path = Path(os.environ.get("TAFFRAIL_BROKER", ROOT / "target/debug/taffrail-broker")).resolve()
    assert path.is_file(), f"there is no {path}: run `cargo build -p taffrail-broker`, or set TAFFRAIL_BROKER"
    return path


def tool(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path=CACHE / "bin")
    assert found, f"{name} is neither on PATH nor in .cache/bin: run tests/clients/fetch-clients"
    return found


def run(
    *command: object, stdin: str = "", env: Mapping[str, str] | None = None, timeout_s: float = DEADLINE_S
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*DIES_WITH_US, *map(str, command)],
        input=stdin,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout_s,
        check=False,
    )


def output_of(*command: object, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    result = run(*command, stdin=stdin, env=env, timeout_s=4 * DEADLINE_S)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stderr}"
    return result.stdout


class Port:
    """Keeps a loopback port for a server that comes and goes.

    A socket that is bound but not listening lets the server bind too, and refuses connections while the server is
    away. Meanwhile the kernel gives the port to nobody else.
    """

    def __init__(self, number: int = 0) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind(("127.0.0.1", number))
        except OSError:
            self.release()
            raise
        self.number: int = self._socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"

    def release(self) -> None:
        self._socket.close()


class Process:
    """A program in the background, writing to `<stem>.out` and `<stem>.log`."""

    def __init__(self, stem: Path, *command: object, env: Mapping[str, str] | None = None) -> None:
        self.name = stem.name
        self._stdout, self._stderr = stem.with_suffix(".out"), stem.with_suffix(".log")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                [*DIES_WITH_US, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(env or {})},
            )
        self.pid = self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def await_line(self, pattern: str) -> re.Match[str]:
        """Waits for a whole line of stdout that matches."""

        def probe() -> re.Match[str] | None:
            running = self.running
            found = re.search(f"^(?:{pattern})\n", self.stdout, re.MULTILINE)
            if not found and not running:
                raise ChildProcessError(f"{self.name} exited with {self.wait()}:\n{self.stderr[-2000:]}")
            return found

        return eventually(f"{self.name} to print {pattern!r}", probe)

    def signal(self, number: signal.Signals) -> None:
        self._popen.send_signal(number)

    def wait(self) -> int:
        return self._popen.wait(DEADLINE_S)

    def kill(self) -> None:
        self._popen.kill()
        self.wait()
