"""Running commands, and reading what the machine says about itself."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


class CommandFailed(Exception):
    pass


def call(*command: str | Path) -> str:
    """Runs a command and returns its output, without waiting for a daemon that inherits it."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
            (os.POSIX_SPAWN_DUP2, output.fileno(), 2),
        ]
        _, status = os.waitpid(
            os.posix_spawnp(words[0], words, os.environ, file_actions=actions), 0
        )
        output.seek(0)
        text = output.read()
    if status:
        raise CommandFailed(
            f"{' '.join(words)}: status {os.waitstatus_to_exitcode(status)}: {text}"
        )
    return text


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def settle() -> None:
    """Waits, for at most a second, until what the last command left behind has stopped running."""
    calm = 0
    for _ in range(50):
        time.sleep(0.02)
        calm = calm + 1 if Path("/proc/loadavg").read_text().split()[3].startswith("1/") else 0
        if calm == 3:
            return


def meminfo_mib() -> dict[str, float]:
    Path("/proc/sys/vm/stat_refresh").read_text()
    lines = re.findall(r"(\S+): +(\d+) kB", Path("/proc/meminfo").read_text())
    return {name: int(kib) / 1024 for name, kib in lines}


def others_cpu_seconds() -> float:
    """CPU time of every living thread in this pid namespace, but for the caller's."""
    total_ns = 0
    for path in Path("/proc").glob("[0-9]*/task/*/schedstat"):
        try:
            if int(path.parts[2]) != os.getpid():
                total_ns += int(path.read_text().split()[0])
        except (FileNotFoundError, ProcessLookupError):
            pass
    return total_ns / 1e9


def hardware() -> str:
    if os.environ.get("BULKHEAD_LAB"):
        return "emulated hardware (hack/lab)"
    return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])


def describe() -> str:
    return f"{hardware()}, nproc {os.cpu_count()}, Linux {os.uname().release}"
