"""A context keeps its variables in a process, a kernel, which starts when it is first needed.

A kernel reads requests from a socket and writes events to it, as lines of JSON. The events of one
request begin with "started", from when SIGINT interrupts it, and end with "done". What it prints is
read from its pipes.
"""

import codecs
import collections
import contextlib
import itertools
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
VARIABLES = Path("/dev/.bulkhead-env")  # the sandbox's, which envd writes for each request
KERNELS = {
    "python": [sys.executable, str(HERE / "kernel.py")],
    "bash": [sys.executable, str(HERE / "kernel.py")],
    "javascript": ["node", str(HERE / "kernel.js")],
    "typescript": ["node", str(HERE / "kernel.js")],
}
KEEPALIVE_S = 30
INTERRUPT_AGAIN_S = 3
EXIT_S = 5  # from when a kernel closes its socket
PIPE_SIZE = 65536

Event = dict[str, Any]


def sandbox_variables() -> dict[str, str]:
    entries = os.fsdecode(VARIABLES.read_bytes()).split("\0") if VARIABLES.exists() else []
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def output(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def failure(name: str, value: str) -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": ""}


class Kernel:
    def __init__(self, language: str, cwd: str) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [*KERNELS[language], language, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd=cwd,
                env=os.environ | sandbox_variables(),
                start_new_session=True,
            )
        assert self.process.stdout and self.process.stderr
        self.outputs = {self.process.stdout.fileno(): "stdout", self.process.stderr.fileno(): "stderr"}
        self.decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in self.outputs}
        self.is_node = KERNELS[language][0] == "node"
        self.has_ended = False
        self.pending = bytearray()
        self.events: collections.deque[Event] = collections.deque()
        self.reading = threading.Lock()
        threading.Thread(target=self.discard_outputs, daemon=True).start()

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, number)

    def end(self, grace_s: float = 0) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_s)
        self.signal(signal.SIGKILL)
        return self.process.wait()

    def read_outputs(self) -> Iterator[Event]:
        for fd in select.select(list(self.outputs), [], [], 0)[0]:
            data = os.read(fd, PIPE_SIZE)
            if text := self.decoders[fd].decode(data):
                yield output(self.outputs[fd], text)
            if not data:
                del self.outputs[fd]

    def discard_outputs(self) -> None:
        """Between runs nobody listens, and a full pipe would stop a background job."""
        while sources := list(self.outputs):
            select.select(sources, [], [])
            with self.reading:
                list(self.read_outputs())

    def receive(self) -> None:
        """What was printed before an event comes before it."""
        data = self.channel.recv(PIPE_SIZE)
        self.events.extend(self.read_outputs())
        self.has_ended = not data
        self.pending += data
        if b"\n" in data:
            *lines, self.pending = self.pending.split(b"\n")
            self.events.extend(map(json.loads, lines))

    def read_events(self, caller: socket.socket | None, limit_s: float) -> Iterator[Event]:
        """Ends when the caller hangs up, or after the limit."""
        deadline = time.monotonic() + limit_s
        while True:
            while self.events:
                yield self.events.popleft()
            if self.has_ended:
                raise ConnectionResetError
            left_s = deadline - time.monotonic()
            sources: list[Any] = [self.channel, *self.outputs, *([caller] if caller else [])]
            ready = select.select(sources, [], [], max(0, min(left_s, KEEPALIVE_S)))[0]
            if caller in ready or left_s <= 0:
                return
            if self.channel in ready:
                self.receive()
            else:
                self.events.extend(self.read_outputs() if ready else [{"type": "keepalive"}])

    def interrupt(self, has_started: bool) -> None:
        """Reads a run to its end. Node.js may miss a signal, and cannot interrupt a loop that follows an await."""
        for event in [] if has_started else self.read_events(None, math.inf):
            if event["type"] == "done":
                return
            if event["type"] == "started":
                break
        for attempt in itertools.count():
            self.signal(signal.SIGKILL if self.is_node and attempt > 1 else signal.SIGINT)
            if any(event["type"] == "done" for event in self.read_events(None, INTERRUPT_AGAIN_S)):
                return

    def run(self, request: Event, caller: socket.socket | None) -> Iterator[Event]:
        has_started = False
        with self.reading:
            self.channel.sendall(json.dumps(request | {"lasting": sandbox_variables()}).encode() + b"\n")
            for event in self.read_events(caller, math.inf):
                if event["type"] == "done":
                    return
                if event["type"] == "started":
                    has_started = True
                else:
                    yield event
            self.interrupt(has_started)


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        os.makedirs(cwd, exist_ok=True)
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self.turn = threading.Lock()
        self.kernel: Kernel | None = None
        self.count = 0
        self.is_removed = False

    def describe(self) -> Event:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def restart(self) -> None:
        kernel, self.kernel, self.count = self.kernel, None, 0
        if kernel:
            kernel.end()

    def remove(self) -> None:
        self.is_removed = True
        self.restart()

    def rehearse(self, code: str) -> str:
        """Runs code that is not counted, unless the context has been used. Returns its errors."""
        with self.turn:
            if self.count > 0:
                return ""
            self.kernel = self.kernel or Kernel(self.language, self.cwd)
            return "".join(event.get("traceback", "") for event in self.kernel.run({"rehearsal": code}, None))

    def run_in_turn(self, request: Event, caller: socket.socket) -> Iterator[Event]:
        if self.kernel and self.kernel.process.poll() is not None:
            self.restart()
            yield output("stderr", "bulkhead: the context's process had ended, so its variables are lost\n")
        try:
            kernel = self.kernel = self.kernel or Kernel(self.language, self.cwd)
        except OSError as error:
            yield failure("ContextEnded", f"the context's process cannot start: {error}")
            return
        self.count += 1
        yield {"type": "number_of_executions", "execution_count": self.count}
        try:
            yield from kernel.run(request, caller)
        except (ConnectionError, ValueError):
            status = kernel.end(EXIT_S)
            if not has_hung_up(caller):
                self.restart()
            yield failure("ContextEnded", f"the context's process ended with status {status}, and its variables are lost")

    def run(self, code: str, variables: dict[str, str], caller: socket.socket) -> Iterator[Event]:
        """Runs take turns. A caller that hangs up loses its place, or interrupts its run."""
        while not self.turn.acquire(timeout=KEEPALIVE_S):
            yield {"type": "keepalive"}
        try:
            if self.is_removed:
                yield failure("ContextEnded", "the context was removed")
            elif not has_hung_up(caller):
                yield from self.run_in_turn({"code": code, "variables": variables}, caller)
        finally:
            self.turn.release()


def has_hung_up(caller: socket.socket) -> bool:
    return bool(select.select([caller], [], [], 0)[0])
