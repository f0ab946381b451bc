"""The whole `run` of /bin/true, from the command's start to its exit."""

import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import Bench, Runtime, call, chart, seconds, system

TITLE = "Run /bin/true in a new container"
MICROVM = "qemu microvm boot"


def run_ms(runtime: Runtime, bundle: Path) -> float:
    container = runtime.prepare(bundle)
    return 1000 * seconds(lambda: runtime.run(bundle, container))


def microvm_ms(bench: Bench) -> float:
    """bulkhead's kernel, booted to an init that ends at once. No container, no files."""
    accelerator = ["-accel", "kvm", "-cpu", "host"] if bench.engine == "kvm" else ["-cpu", "max"]
    command = [
        "qemu-system-x86_64",
        "-M",
        "microvm,pit=off,pic=off,rtc=on",
        *accelerator,
        "-smp",
        str(os.cpu_count()),
        "-m",
        "256",
        "-nodefaults",
        "-display",
        "none",
        "-no-reboot",
        "-kernel",
        f"{os.environ['BENCH_ROOT']}/lib/bulkhead/guest/vmlinux",
        "-initrd",
        os.environ["BENCH_EMPTY_GUEST"],
        "-append",
        "reboot=t pci=off cryptomgr.notests no_timer_check tsc=reliable rdinit=/reboot -- -f",
    ]
    if bench.engine != "kvm":
        command[2] = "microvm"  # without kvmclock, the kernel needs the PIT to measure its TSC
    return 1000 * seconds(lambda: call(*command))


def run(bench: Bench) -> None:
    bundle = bench.bundle("/bin/true")
    samplers: dict[str, Callable[[], float]] = {
        runtime.name: partial(run_ms, runtime, bundle) for runtime in bench.runtimes
    }
    if bench.wants("qemu"):
        samplers[MICROVM] = partial(microvm_ms, bench)
    samples = bench.compare(TITLE, "ms", samplers, rounds=20, slow=("runsc", MICROVM))
    if bench.options.chart:
        medians = {name: statistics.median(values) for name, values in samples.items()}
        note = f"Medians, on {system.describe()}"
        bench.options.chart.write_text(chart.draw(TITLE, note, "ms", medians, "bulkhead"))
