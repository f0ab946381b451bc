"""npm, git, pip and make at real work, on shared files and on a sandbox's disk."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import Bench
from bench.benchmarks.disk import mount_image
from bench.shell import in_container, in_sandbox, with_data

NPM = "node /usr/bin/npm"
NPM_CI = f"{NPM} ci --offline --cache /inputs/npm-cache --no-audit --no-fund --no-update-notifier"
PIP = "python3 -m pip install --no-index --no-cache-dir --no-compile"
WHEEL = "/usr/share/python-wheels/setuptools-*.whl"
MAKE = "make -C clone/lib/base CC=gcc CPPFLAGS='-D_GNU_SOURCE -I..'"
OBJECTS = "alloc.o buffer.o err.o fd.o file.o log.o process.o path.o"

# Each is a title, what prepares it and loads its program, and what is timed.
WORK = [
    ("npm ci of Express", f"rm -rf app; cp -r /inputs/app .; {NPM} -v", f"cd app; {NPM_CI}"),
    ("git clone", "rm -rf clone; git --version", "git clone -q file:///inputs/repository clone"),
    ("git status", "git -C clone status", "git -C clone status"),
    ("pip install of setuptools", "rm -rf site; python3 -m pip -V", f"{PIP} -t site {WHEEL}"),
    ("make of 8 C files", f"rm -f clone/lib/base/*.o; {MAKE} thread.o", f"{MAKE} {OBJECTS}"),
]


def run(bench: Bench) -> None:
    place = bench.scratch / "place"
    place.mkdir()
    with ExitStack() as stack:
        mount_image(Path(os.environ["BENCH_TOOLS"]), place, stack)
        shells = {
            runtime.name: in_container(bench, runtime, stack, str(place / "rootfs"))
            for runtime in bench.only("runc", "bulkhead")
        }
        for runtime in bench.only("bulkhead"):
            shells["bulkhead, on a disk"] = in_sandbox(with_data(runtime, place / "data"), stack, "tools")
        for title, preparation, work in WORK:
            samplers = {
                name: partial(shell.sample_ms, f"mkdir -p /{n}; cd /{n}; {preparation}", f"cd /{n}; {work}")
                for n, (name, shell) in enumerate(shells.items())
            }
            bench.compare(title, "ms", samplers, rounds=3, warm_up=False)
