"""VM exits, page faults and system calls of one `run`, which depend little on the hardware."""

import ctypes
import os
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import Bench, call, system

SYS_PERF_EVENT_OPEN, PERF_TYPE_TRACEPOINT, INHERIT = 298, 2, 1 << 1
EVENTS = {
    "VM exits": "kvm/kvm_exit",
    "  for guest page faults": "kvm/kvm_page_fault",
    "  to bulkhead-vm": "kvm/kvm_userspace_exit",
    "host page faults": "exceptions/page_fault_user",
    "host system calls": "raw_syscalls/sys_enter",
    "host context switches": "sched/sched_switch",
}


def open_counter(event: Path) -> int:
    """Counts a tracepoint in this process and all that it starts from now on."""
    number = int((event / "id").read_text())
    attributes = struct.pack("IIQ24xQ16x", PERF_TYPE_TRACEPOINT, 64, number, INHERIT)
    fd = int(
        ctypes.CDLL(None, use_errno=True).syscall(SYS_PERF_EVENT_OPEN, attributes, 0, -1, -1, 0)
    )
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"cannot count {event.name}")
    return fd


def count(counters: dict[str, int], action: Callable[[], object]) -> dict[str, int]:
    def read() -> dict[str, int]:
        return {name: struct.unpack("Q", os.read(fd, 8))[0] for name, fd in counters.items()}

    system.settle()
    before = read()
    action()
    return {name: value - before[name] for name, value in read().items()}


def run(bench: Bench) -> None:
    bundle, tracing = bench.bundle("/bin/true"), bench.scratch / "tracing"
    tracing.mkdir()
    call("mount", "-t", "tracefs", "tracefs", tracing)
    try:
        events = {name: tracing / "events" / event for name, event in EVENTS.items()}
        counters = {name: open_counter(event) for name, event in events.items() if event.exists()}
    finally:
        call("umount", tracing)
    for runtime in bench.only("bulkhead", "runc", "crun"):
        runtime.run(bundle)
        rounds = [
            count(counters, partial(runtime.run, bundle, runtime.prepare(bundle)))
            for _ in range(bench.size(5, 3))
        ]
        samples = {name: [float(counts[name]) for counts in rounds] for name in counters}
        happened = {name: values for name, values in samples.items() if any(values)}
        bench.report(f"One run of /bin/true by {runtime.name}", "events", happened)
    for fd in counters.values():
        os.close(fd)
