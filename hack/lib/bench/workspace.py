"""Writes rootfs.tar: the Python image, with GNU tar and true, and a source tree in /work.

hack/bench runs it once, outside the lab, in which this would take minutes.
"""

import os
import random
import re
import shutil
import sys
from pathlib import Path

from bench import call

FILES = 5000
MODIFIED_S = 1_700_000_000


def make_tree(tree: Path, files: int = FILES) -> None:
    """For each 1,000 files, a folder of 50 folders of 20 files, of 4 KiB on average."""
    sizes = random.Random(1)
    for number in range(files):
        path = tree / f"{number // 1000}/{number // 20}/{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sizes.randbytes(int(sizes.expovariate(1 / 4096))))
        os.utime(path, (MODIFIED_S, MODIFIED_S))


def add_program(rootfs: Path, program: str) -> None:
    for path in [program, *re.findall(r"=> (/\S+)", call("ldd", program))]:
        if not (rootfs / path[1:]).exists():
            shutil.copy(path, rootfs / path[1:])


def main(python_image: str) -> None:
    rootfs = Path("rootfs")
    rootfs.mkdir()
    call("tar", "-C", rootfs, "-xf", python_image)
    for program in ("tar", "true"):
        add_program(rootfs, f"/usr/bin/{program}")
    for runtime in ("bulkhead", "runc"):
        (rootfs / "work" / runtime).mkdir(parents=True)
    make_tree(rootfs / "work/tree")
    call("tar", "-C", rootfs / "work/tree/0", "-cf", rootfs / "work/source.tar", ".")
    call("tar", "-C", rootfs, "-cf", "rootfs.tar", "--sort=name", ".")
    shutil.rmtree(rootfs)


if __name__ == "__main__":
    main(sys.argv[1])
