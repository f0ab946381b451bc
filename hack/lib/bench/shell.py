"""A shell that stays in a container or a named sandbox, and times commands there."""

import json
import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import Bench, CommandFailed, Runtime, call

# For each line, runs it and prints its status, the time that it took, and its errors or output.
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
    bench: Bench, runtime: Runtime, stack: ExitStack, image: str, edit: Callable[[Any], object]
) -> Shell:
    bundle = bench.bundle("python3", "-c", WORKER, image=image, edit=edit)
    container = runtime.prepare(bundle)
    stack.callback(runtime, "delete", "--force", container)
    return Shell(stack, *runtime.command, "run", "--bundle", bundle, container)


def in_sandbox(runtime: Runtime, stack: ExitStack, data: Path, image: str) -> Shell:
    """The data folder has the image, and gets the sandbox's disk."""
    settings = json.loads(Path("/etc/bulkhead/config.json").read_text())
    data.with_suffix(".json").write_text(json.dumps({**settings, "data_dir": str(data)}))
    command = [*runtime.command, "--config", str(data.with_suffix(".json"))]
    call(*command, "sandbox", "create", "bench", "--image", image)
    stack.callback(call, *command, "sandbox", "remove", "bench")
    return Shell(stack, *command, "sandbox", "exec", "bench", "--", "python3", "-c", WORKER)


def folder_on_disk(scratch: Path, stack: ExitStack) -> Path:
    """Returns a folder on a disk's file system. The lab has none, so it gets an ext4 in a file."""
    place = scratch / "place"
    place.mkdir()
    if call("findmnt", "-no", "FSTYPE", "-T", place).strip() not in ("ext4", "xfs", "btrfs"):
        call("mke2fs", "-qt", "ext4", "-b", "4096", scratch / "ext4", "2G")
        if "BULKHEAD_LAB" in os.environ:
            call("modprobe", "loop")
        call("mount", "-o", "loop", scratch / "ext4", place)
        stack.callback(call, "umount", "--lazy", place)
    return place
