"""A `bulkhead serve`, and a client that sends it the requests of E2B's SDKs."""

import http.client
import json
import struct
import subprocess
import time
from pathlib import Path
from typing import Any

from bench import CommandFailed, Runtime, call
from bench.shell import with_data

ENVD_PORT, INTERPRETER_PORT = 49983, 49999
FILL_TIMEOUT_S = 300

Sandbox = dict[str, Any]


class Service:
    def __init__(self, runtime: Runtime, data: Path) -> None:
        self.command = with_data(runtime, data)

    def start(self, port: int, *options: str) -> None:
        command = [*self.command, "serve", "--listen", f"127.0.0.1:{port}", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        for line in self.process.stdout or ():
            name, _, value = line.strip().removeprefix("export ").partition("=")
            if name == "E2B_API_KEY":
                self.key = value
            if name == "E2B_API_URL":
                self.connection = http.client.HTTPConnection("127.0.0.1", port)
                self.used = time.monotonic()
                return
        raise CommandFailed(f"{' '.join(command)}: status {self.process.wait()}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        if names := call(*self.command, "sandbox", "list", "--quiet").split():
            call(*self.command, "sandbox", "remove", *names)

    def request(self, method: str, path: str, body: bytes | None = None, **headers: str) -> bytes:
        if time.monotonic() - self.used > 10:  # the server closes an idle connection
            self.connection.close()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.connection.request(method, path, body, named or {"X-API-Key": self.key})
        response = self.connection.getresponse()
        answer, self.used = response.read(), time.monotonic()
        if response.status >= 300:
            raise CommandFailed(f"{method} {path}: {response.status} {answer!r}")
        return answer

    def create(self, template: str) -> Sandbox:
        body = json.dumps({"templateID": template, "timeout": 7200}).encode()
        return dict(json.loads(self.request("POST", "/v2/sandboxes", body)))

    def kill(self, sandbox: Sandbox) -> None:
        self.request("DELETE", f"/sandboxes/{sandbox['sandboxID']}")

    def post(self, sandbox: Sandbox, port: int, path: str, kind: str, body: bytes) -> bytes:
        return self.request(
            "POST",
            path,
            body,
            Content_Type=kind,
            E2b_Sandbox_Id=sandbox["sandboxID"],
            E2b_Sandbox_Port=str(port),
            X_Access_Token=sandbox["envdAccessToken"],
        )

    def run(self, sandbox: Sandbox, program: str, *args: str) -> None:
        text = json.dumps({"process": {"cmd": program, "args": args}, "stdin": False}).encode()
        frame = struct.pack(">BI", 0, len(text)) + text
        answer = self.post(sandbox, ENVD_PORT, "/process.Process/Start", "application/connect+json", frame)
        if b'"exit status 0"' not in answer:
            raise CommandFailed(f"{program}: {answer!r}")

    def run_code(self, sandbox: Sandbox, code: str) -> str:
        """Returns the text of the result."""
        body = json.dumps({"code": code}).encode()
        answer = self.post(sandbox, INTERPRETER_PORT, "/execute", "application/json", body)
        for event in map(json.loads, answer.splitlines()):
            if event["type"] == "result":
                return str(event["text"])
        raise CommandFailed(f"{code}: {answer!r}")

    def await_ready(self, count: int) -> None:
        deadline = time.monotonic() + FILL_TIMEOUT_S
        while f"\nbulkhead_sandboxes_ready {count}\n".encode() not in self.request("GET", "/metrics"):
            if time.monotonic() > deadline:
                raise CommandFailed(f"the server does not keep {count} sandboxes ready")
            time.sleep(0.5)
