"""Work on the disk of a named sandbox, beside runc on the file system that holds that disk."""

import json
import os
import tarfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import Bench, call
from bench.benchmarks.files import TMPFS, WORKER, Guest, running
from bench.runtimes import Runtime
from bench.workspace import make_tree

UNPACK = "mkdir out && tar -xf /source.tar -C out"
READ_AND_REMOVE = "find out -type f | xargs cat && rm -r out"
SETTLE = "sync -f /"
SYNCED_WRITES = (
    "python3 -c 'import os; fd = os.open(\"/log\", os.O_WRONLY | os.O_CREAT | os.O_TRUNC); "
    "[(os.write(fd, bytes(4096)), os.fsync(fd)) for _ in range(100)]'"
)

# Each is a title and what is timed. Unlike the files, these wait for the host's storage.
SYNCED_WORK = [
    ("Write and sync 32 MiB", "dd if=/dev/zero of=/big bs=1M count=32 conv=fsync"),
    ("Append and sync 4 KiB, 100 times", SYNCED_WRITES),
]


def make_place(scratch: Path, stack: ExitStack) -> Path:
    """Returns a folder on a disk's file system. The lab has none, so it gets an ext4 in a file."""
    place = scratch / "place"
    place.mkdir()
    if call("findmnt", "-no", "FSTYPE", "-T", place).strip() not in ("ext4", "xfs", "btrfs"):
        call("mke2fs", "-qt", "ext4", "-b", "4096", scratch / "ext4", "1G")
        if "BULKHEAD_LAB" in os.environ:
            call("modprobe", "loop")
        call("mount", "-o", "loop", scratch / "ext4", place)
        stack.callback(call, "umount", "--lazy", place)
    return place


def make_source(scratch: Path) -> Path:
    make_tree(scratch / "tree", files=1000)
    with tarfile.open(scratch / "source.tar", "w") as archive:
        archive.add(scratch / "tree/0", "tree")
    return scratch / "source.tar"


def start_runc(bench: Bench, runc: Runtime, place: Path, source: Path, stack: ExitStack) -> Guest:
    rootfs = place / "rootfs"
    rootfs.mkdir()
    call("tar", "-C", rootfs, "-xf", os.environ["BENCH_IMAGE_PYTHON"])
    call("cp", source, rootfs)
    bundle = bench.bundle("python3", "-c", WORKER, edit=lambda c: c["root"].update(path=str(rootfs)))
    container = runc.prepare(bundle)
    stack.callback(runc, "delete", "--force", container)
    return Guest(stack.enter_context(running(*runc.command, "run", "--bundle", bundle, container)))


def start_sandbox(runtime: Runtime, place: Path, source: Path, stack: ExitStack) -> Guest:
    settings = json.loads(Path("/etc/bulkhead/config.json").read_text())
    (place / "config.json").write_text(json.dumps({**settings, "data_dir": str(place / "data")}))
    command = ["env", f"BULKHEAD_CONFIG={place}/config.json", *runtime.command]
    image = Path(os.environ["BENCH_IMAGE_PYTHON"]).with_name("image.tar")
    call(*command, "image", "pull", f"docker-archive:{image}", "--name", "python")
    call(*command, "sandbox", "create", "disk", "--image", "python")
    stack.callback(call, *command, "sandbox", "remove", "disk")
    call(*command, "sandbox", "cp", source, "disk:/source.tar")
    worker = running(*command, "sandbox", "exec", "disk", "--", "python3", "-c", WORKER)
    return Guest(stack.enter_context(worker))


def compare_files(bench: Bench, guests: dict[str, Guest]) -> None:
    """The guest's tmpfs shows how much of the cost is the guest's own, whatever the disk does."""
    work = f"{UNPACK} && {READ_AND_REMOVE}"
    samplers = {name: partial(guest.sample_ms, SETTLE, work) for name, guest in guests.items()}
    if "bulkhead" in guests:
        samplers[TMPFS] = partial(guests["bulkhead"].sample_ms, SETTLE, f"cd /dev/shm && {work}")
    bench.compare("Unpack, read and remove 1,000 files", "ms", samplers, rounds=9)


def run(bench: Bench) -> None:
    with ExitStack() as stack:
        place, source = make_place(bench.scratch, stack), make_source(bench.scratch)
        guests = {r.name: start_sandbox(r, place, source, stack) for r in bench.only("bulkhead")}
        guests |= {r.name: start_runc(bench, r, place, source, stack) for r in bench.only("runc")}
        compare_files(bench, guests)
        for title, work in SYNCED_WORK:
            samplers = {name: partial(guest.sample_ms, SETTLE, work) for name, guest in guests.items()}
            bench.compare(title, "ms", samplers, rounds=5)
