"""The code interpreter that E2B's SDK calls. It runs in the guest, and returns once it is ready.

Each context is a process, a kernel. It reads a request from one descriptor and writes events to
another, as lines of JSON, until an event of the type "done". What it prints is read from its pipes.
"""

import codecs
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PORT = 49999
HOME = "/home/user"
HERE = Path(__file__).parent
VARIABLES = Path("/dev/.bulkhead-env")  # the sandbox's, which envd writes for each request
ALIASES = {"js": "javascript", "sh": "bash"}
KERNELS = {
    "python": [sys.executable, str(HERE / "kernel.py"), "python"],
    "bash": [sys.executable, str(HERE / "kernel.py"), "bash"],
    "javascript": ["node", str(HERE / "kernel.js")],
}
KEEPALIVE_S = 30
PIPE_SIZE = 65536

Event = dict[str, Any]


class Refusal(Exception):
    """Has a status and a message."""


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self.turn = threading.Lock()
        self.start()

    def describe(self) -> Event:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def start(self) -> None:
        self.channel, theirs = socket.socketpair()
        self.count = 0
        with theirs:
            self.kernel = subprocess.Popen(
                [*KERNELS[self.language], str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd=self.cwd,
                start_new_session=True,
            )
        assert self.kernel.stdout and self.kernel.stderr
        self.outputs = {self.kernel.stdout.fileno(): "stdout", self.kernel.stderr.fileno(): "stderr"}
        self.decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in self.outputs}

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.kernel.pid, number)

    def restart(self) -> None:
        self.signal(signal.SIGKILL)
        with self.turn:
            self.kernel.wait()
            self.start()

    def read_outputs(self) -> Iterator[Event]:
        for fd in select.select(list(self.outputs), [], [], 0)[0]:
            data = os.read(fd, PIPE_SIZE)
            if text := self.decoders[fd].decode(data):
                yield {"type": self.outputs[fd], "text": text, "timestamp": time.time_ns()}
            if not data:
                del self.outputs[fd]

    def read_events(self, caller: list[socket.socket]) -> Iterator[Event]:
        """A caller that hangs up interrupts the run, which is still read to its end."""
        pending = bytearray()
        while True:
            sources: list[Any] = [self.channel, *self.outputs, *caller]
            ready = select.select(sources, [], [], KEEPALIVE_S)[0]
            if not ready:
                yield {"type": "keepalive"}
            if caller and caller[0] in ready:
                caller.clear()
                self.signal(signal.SIGINT)
            yield from self.read_outputs()
            if self.channel not in ready:
                continue
            if not (data := self.channel.recv(PIPE_SIZE)):
                raise ConnectionResetError
            pending += data
            if b"\n" not in data:
                continue
            *lines, pending = pending.split(b"\n")
            for event in map(json.loads, lines):
                if event["type"] == "done":
                    return
                yield event

    def run(self, code: str, variables: dict[str, str], caller: list[socket.socket]) -> Iterator[Event]:
        with self.turn:
            self.count += 1
            yield {"type": "number_of_executions", "execution_count": self.count}
            try:
                request = {"code": code, "lasting": sandbox_variables(), "variables": variables}
                self.channel.sendall(json.dumps(request).encode() + b"\n")
                yield from self.read_events(caller)
            except ConnectionError:
                self.signal(signal.SIGKILL)
                value = f"the context's process ended with status {self.kernel.wait()}, and its variables are lost"
                yield {"type": "error", "name": "ContextEnded", "value": value, "traceback": ""}
                if self.id in contexts:
                    self.start()


contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}
defaults_lock = threading.Lock()


def sandbox_variables() -> dict[str, str]:
    entries = os.fsdecode(VARIABLES.read_bytes()).split("\0") if VARIABLES.exists() else []
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def language_of(request: Event) -> str:
    asked = str(request.get("language") or "python").lower().strip()
    language = ALIASES.get(asked, asked)
    if language not in KERNELS:
        raise Refusal(400, f"bulkhead does not support the language {asked}: use {', '.join(KERNELS)}")
    return language


def add_context(language: str, cwd: str) -> Context:
    if not os.path.isdir(cwd):
        raise Refusal(400, f"cwd {cwd} is not a folder")
    context = Context(language, cwd)
    contexts[context.id] = context
    return context


def default_context(language: str) -> Context:
    with defaults_lock:
        if language not in defaults or defaults[language].id not in contexts:
            defaults[language] = add_context(language, HOME)
        return defaults[language]


def find_context(name: str) -> Context:
    if name not in contexts:
        raise Refusal(404, f"the context {name} was not found")
    return contexts[name]


class Handler(BaseHTTPRequestHandler):
    """An answer ends with its connection."""

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def read_request(self) -> Event:
        with contextlib.suppress(ValueError):
            if isinstance(request := json.loads(self.read_body() or "{}"), dict):
                return request
        raise Refusal(400, "the request is not a JSON object")

    def start_answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def send_line(self, value: object) -> None:
        with contextlib.suppress(ConnectionError):
            self.wfile.write(json.dumps(value).encode() + b"\n")

    def execute(self, request: Event) -> None:
        code, variables = request.get("code"), request.get("env_vars") or {}
        if not isinstance(code, str) or not isinstance(variables, dict):
            raise Refusal(400, "code must be a string, and env_vars an object")
        if request.get("context_id") and request.get("language"):
            raise Refusal(400, "give either context_id or language")
        name = request.get("context_id")
        context = find_context(str(name)) if name else default_context(language_of(request))
        self.start_answer(200)
        for event in context.run(code, {key: str(value) for key, value in variables.items()}, [self.connection]):
            self.send_line(event)
        self.send_line({"type": "end_of_execution"})

    def manage(self, request: Event) -> object:
        match self.command, self.path.partition("?")[0].split("/")[1:]:
            case "GET", ["health"]:
                pass
            case "GET", ["contexts"]:
                return [context.describe() for context in list(contexts.values())]
            case "POST", ["contexts"]:
                return add_context(language_of(request), str(request.get("cwd") or HOME)).describe()
            case "POST", ["contexts", name, "restart"]:
                find_context(name).restart()
            case "DELETE", ["contexts", name]:
                contexts.pop(find_context(name).id).signal(signal.SIGKILL)
            case _:
                raise Refusal(404, f"the interpreter has no {self.command} {self.path}")
        return None

    def answer(self) -> None:
        try:
            request = self.read_request()
            if (self.command, self.path) == ("POST", "/execute"):
                return self.execute(request)
            status, body = 200, self.manage(request)
        except Refusal as refusal:
            status, body = refusal.args[0], {"code": refusal.args[0], "message": refusal.args[1]}
        self.start_answer(status)
        self.send_line(body)

    do_GET = do_POST = do_DELETE = answer


def serve(report_ready: Callable[[], object]) -> None:
    for event in default_context("python").run("import matplotlib.pyplot, pandas; del matplotlib, pandas", {}, []):
        if event["type"] in ("error", "stderr"):
            print(event, file=sys.stderr)
        if event["type"] == "error":
            return
    defaults["python"].count = 0
    ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    report_ready()
    server.serve_forever()


if __name__ == "__main__":
    ready_fd, report_fd = os.pipe()
    if os.fork() == 0:
        os.setsid()
        serve(lambda: os.write(report_fd, b"1"))
        sys.exit(1)
    os.close(report_fd)
    sys.exit(0 if os.read(ready_fd, 1) else 1)
