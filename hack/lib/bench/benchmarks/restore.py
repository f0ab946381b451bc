"""A Python program with its imports to do, against one restored with them done."""

import time
from pathlib import Path

from bench import Bench, Runtime, seconds, system

IMPORTS = "argparse, asyncio, decimal, email.parser, http.client, json, logging, sqlite3, unittest"

# It waits to be checkpointed only while the file "hold" is there.
PROGRAM = f"""import {IMPORTS}
import os, time
open("/tmp/loaded", "w").close()
while os.path.exists("/tmp/hold"):
    time.sleep(0.01)
"""


def make_checkpoint(runtime: Runtime, bundle: Path, tmp: Path) -> Path:
    (tmp / "hold").touch()
    container = runtime.launch(bundle)
    while not (tmp / "loaded").exists():
        if "running" not in runtime("state", container):
            raise system.CommandFailed("Python ended before its checkpoint")
        time.sleep(0.5)
    runtime("checkpoint", "--image-path", bundle / "checkpoint", container)
    (tmp / "hold").unlink()
    return bundle / "checkpoint"


def run(bench: Bench) -> None:
    for runtime in bench.only("bulkhead"):
        compare(bench, runtime)


def compare(bench: Bench, runtime: Runtime) -> None:
    bundle = bench.bundle("python3", "-c", PROGRAM, image="python")
    image = make_checkpoint(runtime, bundle, bench.scratch / "python" / "tmp")
    nothing = bench.bundle("true", image="python")

    def run_ms(what: Path) -> float:
        container = runtime.prepare(what)
        return 1000 * seconds(lambda: runtime.run(what, container))

    def warm_ms() -> float:
        arguments = ("--image-path", image, "--bundle", bundle, runtime.prepare(bundle))
        return 1000 * seconds(lambda: runtime("restore", *arguments))

    samplers = {
        "cold start": lambda: run_ms(bundle),
        "restore": warm_ms,
        "/bin/true, as the floor": lambda: run_ms(nothing),
    }
    bench.compare("Run Python with nine imports", "ms", samplers, rounds=7, baseline="cold start")
