"""Work on shared files, and starting processes from them, with the requests and exits of each."""

import re
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench import Bench, counters
from bench.frame import Samples
from bench.shell import Shell, in_container

IMPORTS = "import argparse, asyncio, decimal, email.parser, http.client, json, logging, unittest"

# A round does these in turn, so each finds what the last has left.
WORK = {
    "Unpack 1,000 files": "mkdir out && /usr/bin/tar -xf /work/source.tar -C out",
    "Read 1,000 files": "find out -type f | xargs cat",
    "Remove 1,000 files": "rm -r out",
    "Start 100 processes": "for i in $(seq 100); do /usr/bin/true; done",
    "Walk 5,000 files": "find /work/tree/? -size +1000k",
    "Write 32 MiB": "dd if=/dev/zero of=big bs=1M count=32",
    "Start Python and import 8 modules": f"python3 -c '{IMPORTS}'",
}

HOST_EVENTS = {"VM exits": "kvm/kvm_exit", "host context switches": "sched/sched_switch"}
TRACE_REQUESTS = "echo {} >/tracing/events/fuse/fuse_request_send/enable"
COUNT_TRACED = "grep -hE '^(entries|overrun)' /tracing/per_cpu/*/stats >&2; : >/tracing/trace"


def work_in(folder: str, config: Any) -> None:
    config["process"]["cwd"] = f"/work/{folder}"
    if folder == "bulkhead":
        config["mounts"].append({"type": "tracefs", "source": "tracefs", "destination": "/tracing"})


def count(shell: Shell, command: str) -> dict[str, int]:
    shell.run(TRACE_REQUESTS.format(1))
    events = counters.count(HOST_EVENTS, partial(shell.run, command))
    _, traced = shell.run(f"{TRACE_REQUESTS.format(0)}; {COUNT_TRACED}")
    return {"requests": sum(map(int, re.findall(r"\d+", traced))), **events}


def run(bench: Bench) -> None:
    with ExitStack() as stack:
        shells = {
            runtime.name: in_container(bench, runtime, stack, "workspace", partial(work_in, runtime.name))
            for runtime in bench.only("bulkhead", "runc")
        }
        samples: dict[str, Samples] = {title: defaultdict(list) for title in WORK}
        for _ in range(bench.rounds(3)):
            for title, command in WORK.items():
                for name, shell in shells.items():
                    samples[title][name].append(shell.run(command)[0])
        for title, command in WORK.items():
            bench.report(title, "ms", samples[title])
            if "bulkhead" in shells:
                counts = count(shells["bulkhead"], command)
                print(" ", ", ".join(f"{number} {name}" for name, number in counts.items()), flush=True)
