"""Runs the `taffrail` command: in a pipe, on a terminal, or with its input held open."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from programs import DIES_WITH_US, broker_program
from waiting import DEADLINE_S

BAD_INPUT, UNAVAILABLE, DENIED, NOT_FOUND, UNWELL, DECLINED, SPOOLED = range(2, 9)
REFUSED = 1


class Terminal:
    def __init__(self, descriptor: int, process: subprocess.Popen[bytes]) -> None:
        self.seen = b""
        self._descriptor, self._process = descriptor, process

    def _read(self) -> bool:
        assert select.select([self._descriptor], [], [], DEADLINE_S)[0], f"no output after {self.seen!r}"
        try:
            self.seen += os.read(self._descriptor, 65536)
        except OSError:  # The command has ended.
            return False
        return True

    def await_text(self, text: str) -> None:
        while text.encode() not in self.seen:
            assert self._read(), f"no {text!r} in {self.seen!r}"

    def answer(self, prompt: str, line: str) -> None:
        self.await_text(prompt)
        os.write(self._descriptor, f"{line}\n".encode())

    def finish(self) -> int:
        while self._read():
            pass
        return self._process.wait(DEADLINE_S)


class Taffrail:
    """The command with flags that every call gets. It sees none of the machine's own settings."""

    def __init__(self, *flags: object, env: Mapping[str, str] | None = None) -> None:
        self._flags, self._env = flags, {"PATH": os.environ["PATH"], "TERM": "xterm", **(env or {})}

    def _command(self, arguments: tuple[object, ...]) -> list[str]:
        return [*DIES_WITH_US, *map(str, (broker_program().with_name("taffrail"), *self._flags, *arguments))]

    def run(self, *arguments: object, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = self._command(arguments)
        return subprocess.run(command, input=stdin, env=self._env, capture_output=True, timeout=DEADLINE_S, check=False)

    def __call__(self, *arguments: object, stdin: bytes = b"", code: int = 0) -> bytes:
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == code, (arguments, done.returncode, done.stderr, done.stdout[-2000:])
        return done.stdout

    def json(self, *arguments: object, stdin: bytes = b"", code: int = 0) -> Any:
        return json.loads(self(*arguments, "-o", "json", stdin=stdin, code=code))

    def json_lines(self, *arguments: object) -> list[Any]:
        return [json.loads(line) for line in self(*arguments, "-o", "json").splitlines()]

    def fails(self, code: int, *arguments: object, stdin: bytes = b"") -> str:
        """Returns the one line that it must write to stderr."""
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == code, (arguments, done.returncode, done.stderr)
        assert len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr.decode()

    @contextmanager
    def running(self, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
        """All three streams are unbuffered pipes. It is killed on leaving."""
        pipe, command = subprocess.PIPE, self._command(arguments)
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=self._env, bufsize=0) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def on_terminal(self, *arguments: object) -> Iterator[Terminal]:
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
        command = self._command(arguments)
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=self._env) as process:
            os.close(theirs)
            try:
                yield Terminal(ours, process)
            finally:
                process.kill()
                os.close(ours)


def next_line(stream: Any) -> bytes:
    assert select.select([stream], [], [], DEADLINE_S)[0], "no line came"
    line: bytes = stream.readline()
    assert line, "the command has ended"
    return line


def lines(values: Any) -> bytes:
    return b"".join(value + b"\n" for value in values)
