"""Counts of the kernel's tracepoints, which depend far less on the hardware than times do."""

import ctypes
import os
import struct
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from bench import call, system

SYS_PERF_EVENT_OPEN, PERF_TYPE_TRACEPOINT = 298, 2


def _find(events: Mapping[str, str]) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as tracing:
        call("mount", "-t", "tracefs", "tracefs", tracing)
        try:
            ids = {name: Path(tracing, "events", event, "id") for name, event in events.items()}
            return {name: int(path.read_text()) for name, path in ids.items() if path.exists()}
        finally:
            call("umount", tracing)


def _open(number: int, cpu: int) -> int:
    attributes = struct.pack("IIQ48x", PERF_TYPE_TRACEPOINT, 64, number)
    fd = int(ctypes.CDLL(None, use_errno=True).syscall(SYS_PERF_EVENT_OPEN, attributes, -1, cpu, -1, 0))
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"cannot count tracepoint {number}")
    return fd


def count(events: Mapping[str, str], action: Callable[[], object]) -> dict[str, int]:
    """Counts, on the whole host, those of the named tracepoints that its kernel has."""
    cpus = range(os.cpu_count() or 1)
    counters = {name: [_open(number, cpu) for cpu in cpus] for name, number in _find(events).items()}

    def read() -> dict[str, int]:
        return {name: sum(struct.unpack("Q", os.read(fd, 8))[0] for fd in fds) for name, fds in counters.items()}

    try:
        system.settle()
        before = read()
        action()
        return {name: value - before[name] for name, value in read().items()}
    finally:
        for fds in counters.values():
            for fd in fds:
                os.close(fd)
