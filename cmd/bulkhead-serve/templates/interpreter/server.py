"""The code interpreter that E2B's SDK calls. It runs in the guest, and returns once it listens.

Unless it is given --cold, it first has Python make a table and a plot, so that no sandbox waits for
the imports. A sandbox that is kept ready rehearses the table again, which makes those pages its own.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from context import KERNELS, Context, Event

PORT = 49999
HOME = "/home/user"
ALIASES = {"js": "javascript", "ts": "typescript", "sh": "bash"}

PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
TABLE = "import pandas as pd; table = pd.DataFrame({'a': [1, 2], 'b': [0.5, None]}); display(table + table.a.sum())"


class Refusal(Exception):
    """Has a status and a message."""


contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}
defaults_lock = threading.Lock()


def language_of(request: Event) -> str:
    asked = str(request.get("language") or "python").lower().strip()
    language = ALIASES.get(asked, asked)
    if language not in KERNELS:
        raise Refusal(400, f"bulkhead does not support the language {asked}: use {', '.join(KERNELS)}")
    return language


def variables_of(request: Event) -> dict[str, str]:
    variables = request.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise Refusal(400, "env_vars must be an object")
    for name, value in variables.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise Refusal(400, f"env_vars: {name!r} is not a name, or its value holds a NUL")
    return {name: str(value) for name, value in variables.items()}


def add_context(language: str, cwd: str) -> Context:
    try:
        context = Context(language, os.path.join(HOME, cwd))
    except (OSError, ValueError) as error:
        raise Refusal(400, f"cwd is not a folder, and cannot be made: {error}")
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
    """Each answer is in chunks, so that one which is cut off does not pass for whole."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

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
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(request := json.loads(self.read_body() or "{}"), dict):
                return request
        raise Refusal(400, "the request is not a JSON object")

    def start_answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()

    def send_line(self, value: object, is_last: bool = False) -> None:
        line = json.dumps(value).encode() + b"\n"
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"%x\r\n%s\r\n%s" % (len(line), line, b"0\r\n\r\n" if is_last else b""))

    def execute(self, request: Event) -> None:
        code, variables, name = request.get("code"), variables_of(request), request.get("context_id")
        if not isinstance(code, str):
            raise Refusal(400, "code must be a string")
        if name and request.get("language"):
            raise Refusal(400, "give either context_id or language")
        context = find_context(str(name)) if name else default_context(language_of(request))
        self.start_answer(200)
        for event in context.run(code, variables, self.connection):
            self.send_line(event)
        self.send_line({"type": "end_of_execution"}, is_last=True)

    def manage(self, request: Event) -> object:
        match self.command, self.path.partition("?")[0].split("/")[1:]:
            case "GET", ["health"]:
                pass
            case "POST", ["rehearse"]:
                default_context("python").rehearse(TABLE)
            case "GET", ["contexts"]:
                return [context.describe() for context in list(contexts.values())]
            case "POST", ["contexts"]:
                return add_context(language_of(request), str(request.get("cwd") or HOME)).describe()
            case "POST", ["contexts", name, "restart"]:
                find_context(name).restart()
            case "DELETE", ["contexts", name]:
                contexts.pop(find_context(name).id).remove()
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
        self.send_line(body, is_last=True)

    do_GET = do_POST = do_DELETE = answer


def serve(report_ready: Callable[[], object]) -> None:
    python = default_context("python")
    default_context("javascript")
    if "--cold" not in sys.argv and (errors := python.rehearse(PLOT) + python.rehearse(TABLE)):
        sys.exit(errors)
    ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    report_ready()
    server.serve_forever()


if __name__ == "__main__":
    ready_fd, report_fd = os.pipe()
    if os.fork() == 0:
        os.setsid()
        serve(lambda: os.write(report_fd, b"1"))
    os.close(report_fd)
    sys.exit(0 if os.read(ready_fd, 1) else 1)
