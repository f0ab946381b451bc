"""Work on shared files, beside QEMU with its virtiofsd (cache=auto) under the same guest kernel."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench import Bench, CommandFailed

PEER = "virtiofsd"
TMPFS = "the guest's tmpfs"
COLD = "sync; echo 3 >/proc/sys/vm/drop_caches; ls /bin/ >/dev/null"
EXPIRE = "sleep 1"  # as between two commands: virtiofsd's guest keeps names for a second
WALK = "find {}/? -size +1000k"  # looks at every file's status, and prints nothing
COPY_NAMES = """cd /work; find tree/? -type d | (cd /tmp; xargs mkdir -p); \
    find tree/? -type f | (cd /tmp; xargs touch)"""
IMPORTS = "import argparse, asyncio, decimal, email.parser, http.client, json, logging, unittest"

# Each is a title, how many rounds, what prepares it, and what is timed. The guests read the same
# files, but each writes in a folder of its own, which the other never looks into.
WORK = [
    ("Walk 5,000 files, cold", 5, COLD, WALK.format("/work/tree")),
    ("Unpack 200 files", 7, "mkdir $$; ln -sfn $$ out", "/usr/bin/tar -xf /work/source.tar -C out"),
    ("Write 32 MiB", 7, "rm -f big", "dd if=/dev/zero of=big bs=1M count=32"),
    ("Read 32 MiB, cold", 5, COLD, "dd if=big of=/dev/null bs=1M"),
    ("git status of 5,000 files", 3, EXPIRE, "git -C /work/tree --no-optional-locks status"),
    ("Start Python and import 8 modules", 3, EXPIRE, f"python3 -c '{IMPORTS}'"),
]

# Runs in the guest: for each line, runs it and prints its status and the time that it took.
WORKER = """
import os, sys, time
for line in sys.stdin:
    start = time.perf_counter()
    status = os.system(f"({line}) >/dev/null 2>/tmp/errors")
    print("took", status, 1000 * (time.perf_counter() - start), repr(open("/tmp/errors").read()), flush=True)
"""
PEER_INIT = """#!/bin/sh
mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
cd /work/peer
export PATH=/usr/bin:/bin
stty -echo
echo ready
exec python3 /worker.py
"""


class Guest:
    """A worker at the other end of a process's stdio."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout

    def expect(self, start: str) -> str:
        seen = []
        for line in self.output:
            if line.startswith(start):
                return line
            seen.append(line)
        raise CommandFailed(f"the guest ended: {''.join(seen[-20:])}")

    def run_ms(self, command: str) -> float:
        print(command, file=self.input, flush=True)
        _, status, took_ms, errors = self.expect("took ").split(maxsplit=3)
        if status != "0":
            raise CommandFailed(f"{command}: {errors}")
        return float(took_ms)

    def sample_ms(self, preparation: str, command: str) -> float:
        self.run_ms(preparation)
        return self.run_ms(command)


@contextmanager
def running(*command: str | Path) -> Iterator["subprocess.Popen[str]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def add_worker(rootfs: Path) -> None:
    (rootfs / "work/bulkhead").mkdir()
    (rootfs / "work/peer").mkdir()
    (rootfs / "worker.py").write_text(WORKER)
    (rootfs / "init").write_text(PEER_INIT)
    (rootfs / "init").chmod(0o755)


def allow_dropping_caches(config: Any) -> None:
    config["process"]["cwd"] = "/work/bulkhead"
    config["linux"]["readonlyPaths"] = []
    config["linux"]["resources"]["memory"] = {"limit": 512 << 20}
    config["mounts"].append({"type": "tmpfs", "source": "tmpfs", "destination": "/tmp"})


def start_peer(bench: Bench, rootfs: Path, stack: ExitStack) -> Guest:
    socket = bench.scratch / "virtiofsd"
    options = f"source={rootfs},cache=auto,sandbox=chroot"
    server = stack.enter_context(
        running("/usr/lib/qemu/virtiofsd", f"--socket-path={socket}", "--rlimit-nofile=0", "-o", options)
    )
    while not socket.exists() and server.poll() is None:
        time.sleep(0.02)
    kvm = bench.engine == "kvm"
    machine = f"""qemu-system-x86_64 -nodefaults -display none -no-reboot -serial stdio
        -M q35,memory-backend=ram {"-accel kvm -cpu host" if kvm else "-accel tcg,thread=single -cpu max"}
        -smp {os.cpu_count()} -m 640 -object memory-backend-memfd,id=ram,size=640M,share=on
        -chardev socket,id=fs,path={socket} -device vhost-user-fs-pci,chardev=fs,tag=share,queue-size=1024
        -kernel {os.environ["BENCH_ROOT"]}/lib/bulkhead/guest/vmlinux -append"""
    kernel = "console=ttyS0 quiet panic=-1 no_timer_check tsc=reliable cryptomgr.notests nowatchdog"
    kernel += " audit=0 lsm=landlock,yama root=share rootfstype=virtiofs rw init=/init"
    if not kvm or "mitigations=off" in Path("/proc/cmdline").read_text().split():
        kernel += " mitigations=off"  # as bulkhead does
    guest = Guest(stack.enter_context(running(*machine.split(), kernel)))
    guest.expect("ready")
    return guest


def compare_warm_walks(bench: Bench, guest: Guest) -> None:
    guest.run_ms(COPY_NAMES)
    trees = {"bulkhead": "/work/tree", TMPFS: "/tmp/tree"}
    samplers = {name: partial(guest.run_ms, WALK.format(tree)) for name, tree in trees.items()}
    bench.compare("Walk 5,000 files, warm", "ms", samplers, rounds=7, baseline=TMPFS)


def run(bench: Bench) -> None:
    bundle = bench.bundle("python3", "/worker.py", image="workspace", edit=allow_dropping_caches)
    rootfs = bench.scratch / "workspace"
    add_worker(rootfs)
    with ExitStack() as stack:
        guests = {}
        if bench.wants("qemu"):
            guests[PEER] = start_peer(bench, rootfs, stack)
        for runtime in bench.only("bulkhead"):
            command = [*runtime.command, "run", "--bundle", str(bundle), runtime.prepare(bundle)]
            stack.callback(runtime, "delete", "--force", command[-1])
            guests[runtime.name] = Guest(stack.enter_context(running(*command)))
            compare_warm_walks(bench, guests[runtime.name])
        for title, rounds, *commands in WORK:
            samplers = {name: partial(guest.sample_ms, *commands) for name, guest in guests.items()}
            bench.compare(title, "ms", samplers, rounds=rounds, baseline=PEER)
