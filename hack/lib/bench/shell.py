"""A shell that stays in a container or a named sandbox, and times commands there."""

import json
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import Bench, CommandFailed, Runtime, call

# For each line, runs it and prints its status, the time that it took, and its errors.
WORKER = """
import os, sys, time
for line in sys.stdin:
    start = time.perf_counter()
    status = os.system(f"({line}) >/dev/null 2>/dev/shm/said")
    print("took", status, 1000 * (time.perf_counter() - start), repr(open("/dev/shm/said").read()), flush=True)
"""


class Shell:
    def __init__(self, stack: ExitStack, *command: str | Path) -> None:
        pipe = subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)
        )
        stack.callback(process.kill)
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout

    def run(self, command: str) -> tuple[float, str]:
        """Returns the milliseconds that a command took, and what it wrote to stderr."""
        print(command, file=self.input, flush=True)
        seen = []
        for line in self.output:
            if line.startswith("took "):
                _, status, took_ms, said = line.split(maxsplit=3)
                if status != "0":
                    raise CommandFailed(f"{command}: {said}")
                return float(took_ms), said
            seen.append(line)
        raise CommandFailed(f"the shell ended: {''.join(seen[-20:])}")

    def sample_ms(self, preparation: str, command: str) -> float:
        self.run(preparation)
        return self.run(command)[0]


def in_container(
    bench: Bench,
    runtime: Runtime,
    stack: ExitStack,
    image: str,
    edit: Callable[[Any], object] | None = None,
) -> Shell:
    bundle = bench.bundle("python3", "-c", WORKER, image=image, edit=edit)
    container = runtime.prepare(bundle)
    stack.callback(runtime, "delete", "--force", container)
    return Shell(stack, *runtime.command, "run", "--bundle", bundle, container)


def with_data(runtime: Runtime, data: Path) -> list[str]:
    """Returns bulkhead's command, with settings that name a data folder."""
    settings = data.with_suffix(".json")
    settings.write_text(json.dumps({"version": 1, "allow_emulation": True, "data_dir": str(data)}))
    return [*runtime.command, "--config", str(settings)]


def in_sandbox(command: list[str], stack: ExitStack, image: str) -> Shell:
    call(*command, "sandbox", "create", "bench", "--image", image)
    stack.callback(call, *command, "sandbox", "remove", "bench")
    return Shell(stack, *command, "sandbox", "exec", "bench", "--", "python3", "-c", WORKER)
