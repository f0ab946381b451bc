"""Starts from snapshots of Python, the cost of a second snapshot, and the memory of idle forks."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import Bench, Runtime, call, seconds, system
from bench.benchmarks.restore import IMPORTS

PORT = 18080

# It answers each connection with the value of the expression that comes on it.
SERVER = f"""import {IMPORTS}
import os, socket
memory = bytearray()
def fill(mib):
    global memory
    memory = bytearray(b"x") * (mib << 20)
def change(percent):
    pages = len(memory) // 4096 * percent // 100
    memory[: pages * 4096 : 4096] = os.urandom(pages)
listener = socket.create_server(("", {PORT}))
if os.fork() == 0:
    while True:
        with listener.accept()[0] as client:
            client.sendall(b"%r\\n" % eval(client.recv(100)))
"""


def ask(expression: str) -> None:
    with socket.create_connection(("127.0.0.1", PORT)) as server:
        server.sendall(expression.encode())
        if not server.recv(100):
            raise system.CommandFailed(f"Python did not answer {expression}")


def start_python(runtime: Runtime, mib: int) -> None:
    runtime("sandbox", "create", "parent", "--image", "python", "--publish", str(PORT))
    runtime("sandbox", "exec", "parent", "--", "python3", "-c", SERVER)
    ask(f"fill({mib})")


def snapshot_ms(runtime: Runtime, image: str) -> float:
    return 1000 * seconds(lambda: runtime("sandbox", "snapshot", "parent", image))


def first_answer_ms(runtime: Runtime, image: str) -> float:
    def start_and_ask() -> None:
        runtime("sandbox", "create", "child", "--image", image, "--publish", str(PORT))
        ask("json.dumps(1)")

    took = seconds(start_and_ask)
    runtime("sandbox", "remove", "child")
    return 1000 * took


def report_snapshots(bench: Bench, runtime: Runtime, mib: int) -> None:
    first_ms = snapshot_ms(runtime, "large")
    samples: dict[str, list[float]] = {"first": [first_ms], "after changing 1%": []}
    for _ in range(3):
        ask("change(1)")
        samples["after changing 1%"].append(snapshot_ms(runtime, "later"))
        runtime("image", "remove", "later")
    bench.report(f"Snapshot with {mib} MiB of touched memory", "ms", samples, baseline="first")


def report_forks(bench: Bench, runtime: Runtime) -> None:
    names = [f"fork{number}" for number in range(bench.size(30, 6))]
    runtime("sandbox", "fork", "parent", "first")  # which pays for what all share
    runtime("sandbox", "pause", "parent")
    before = system.meminfo_mib()
    runtime("sandbox", "fork", "parent", *names)
    time.sleep(bench.size(8, 4))
    grown = {name: mib - before[name] for name, mib in system.meminfo_mib().items()}
    runtime("sandbox", "remove", "first", *names)
    samples = {
        "anonymous": [grown["AnonPages"] / len(names)],
        "fall in MemAvailable": [-grown["MemAvailable"] / len(names)],
    }
    bench.report(f"Memory of each of {len(names)} idle forks", "MiB", samples, baseline="")


def remove_all(runtime: Runtime) -> None:
    for name in runtime("sandbox", "list", "--quiet").split():
        runtime("sandbox", "remove", name)


def compare(bench: Bench, runtime: Runtime) -> None:
    large_mib = bench.size(2048, 512)
    nothing = bench.bundle("true")

    def true_ms(peer: Runtime) -> float:
        container = peer.prepare(nothing)
        return 1000 * seconds(lambda: peer.run(nothing, container))

    start_python(runtime, 64)
    snapshot_ms(runtime, "small")
    report_forks(bench, runtime)
    runtime("sandbox", "remove", "parent")
    start_python(runtime, large_mib)
    report_snapshots(bench, runtime, large_mib)
    runtime("sandbox", "remove", "parent")

    samplers: dict[str, Callable[[], float]] = {
        "64 MiB": partial(first_answer_ms, runtime, "small"),
        f"{large_mib} MiB": partial(first_answer_ms, runtime, "large"),
    }
    samplers |= {peer.name: partial(true_ms, peer) for peer in bench.only("runc", "crun")}
    title = "From a snapshot of Python to its first answer, beside a run of /bin/true"
    samples = bench.compare(title, "ms", samplers, rounds=9)
    sizes = {name: values for name, values in samples.items() if name.endswith("MiB")}
    bench.report("The same, by touched memory", "ms", sizes, baseline="64 MiB")


def run(bench: Bench) -> None:
    image = Path(os.environ["BENCH_IMAGE_PYTHON"]).with_name("image.tar")
    for runtime in bench.only("bulkhead"):
        with ExitStack() as stack:
            call(*runtime.command, "image", "pull", f"docker-archive:{image}", "--name", "python")
            stack.callback(remove_all, runtime)
            compare(bench, runtime)
