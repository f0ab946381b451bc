"""Work on the disk of a named sandbox, beside runc on the file system that holds that disk."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import Bench, Runtime, call
from bench.shell import Shell, in_container, in_sandbox, with_data

FILES = "mkdir out && tar -xf /work/source.tar -C out && find out -type f | xargs cat && rm -r out"
SETTLE = "sync -f /"
SYNCED_WRITES = (
    "python3 -c 'import os; fd = os.open(\"/log\", os.O_WRONLY | os.O_CREAT | os.O_TRUNC); "
    "[(os.write(fd, bytes(4096)), os.fsync(fd)) for _ in range(100)]'"
)

# Each is a title, how many rounds, and what is timed. The last two wait for the host's storage.
WORK = [
    ("Unpack, read and remove 1,000 files", 9, FILES),
    ("Write and sync 32 MiB", 5, "dd if=/dev/zero of=/big bs=1M count=32 conv=fsync"),
    ("Append and sync 4 KiB, 100 times", 5, SYNCED_WRITES),
]


def make_place(scratch: Path, stack: ExitStack) -> Path:
    """Returns a folder on a disk's file system. The lab has none, so it gets an ext4 in a file."""
    place = scratch / "place"
    place.mkdir()
    if call("findmnt", "-no", "FSTYPE", "-T", place).strip() not in ("ext4", "xfs", "btrfs"):
        call("mke2fs", "-qt", "ext4", "-b", "4096", scratch / "ext4", "1G")
        mount_image(scratch / "ext4", place, stack)
    return place


def mount_image(image: Path, place: Path, stack: ExitStack) -> None:
    if "BULKHEAD_LAB" in os.environ:
        call("modprobe", "loop")
    call("mount", "-o", "loop", image, place)
    stack.callback(call, "umount", "--lazy", place)


def start_sandbox(runtime: Runtime, place: Path, stack: ExitStack) -> Shell:
    command = with_data(runtime, place / "data")
    image = Path(os.environ["BENCH_IMAGE_PYTHON"]).with_name("image.tar")
    call(*command, "image", "pull", f"docker-archive:{image}", "--name", "python")
    shell = in_sandbox(command, stack, "python")
    call(*command, "sandbox", "cp", place / "rootfs/work", "bench:/work")
    return shell


def run(bench: Bench) -> None:
    with ExitStack() as stack:
        place = make_place(bench.scratch, stack)
        rootfs = place / "rootfs"
        rootfs.mkdir()
        call("tar", "-C", rootfs, "-xf", os.environ["BENCH_IMAGE_PYTHON"])
        call("tar", "-C", rootfs, "-xf", os.environ["BENCH_IMAGE_WORKSPACE"], "./work/source.tar")
        shells = {r.name: start_sandbox(r, place, stack) for r in bench.only("bulkhead")}
        shells |= {r.name: in_container(bench, r, stack, str(rootfs)) for r in bench.only("runc")}
        for title, rounds, work in WORK:
            samplers = {name: partial(shell.sample_ms, SETTLE, work) for name, shell in shells.items()}
            bench.compare(title, "ms", samplers, rounds=rounds)
