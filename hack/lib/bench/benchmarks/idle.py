"""Memory and CPU of sandboxes that do nothing, and CPU of paused ones."""

import time
from collections import defaultdict

from bench import Bench, Runtime, system

ANONYMOUS = ("Anonymous memory of an idle sandbox", "MiB")
AVAILABLE = ("Fall in MemAvailable for an idle sandbox", "MiB")
IDLE_CPU = ("CPU of an idle sandbox", "% of a core")
PAUSED_CPU = ("CPU of a paused sandbox", "% of a core")


def cpu_percent(duration_s: int) -> float:
    before = system.others_cpu_seconds()
    time.sleep(duration_s)
    return 100 * (system.others_cpu_seconds() - before) / duration_s


def measure(bench: Bench, runtime: Runtime) -> dict[tuple[str, str], float]:
    count, wait_s = bench.size(30, 6), bench.size(8, 4)
    bundle = bench.bundle("sleep", "1d")
    # The first one pays for what all share: the programs' pages, and the template.
    containers = [runtime.launch(bundle)]
    time.sleep(wait_s)
    before = system.meminfo_mib()
    containers += [runtime.launch(bundle) for _ in range(count)]
    time.sleep(wait_s)
    idle_cpu = cpu_percent(wait_s)
    grown = {name: mib - before[name] for name, mib in system.meminfo_mib().items()}
    for container in containers:
        runtime("pause", container)
    time.sleep(wait_s)
    paused_cpu = cpu_percent(wait_s)
    runtime.delete_all()
    return {
        ANONYMOUS: (grown["AnonPages"] + grown["Shmem"]) / count,
        AVAILABLE: -grown["MemAvailable"] / count,
        IDLE_CPU: idle_cpu / len(containers),
        PAUSED_CPU: paused_cpu / len(containers),
    }


def run(bench: Bench) -> None:
    tables: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
    for runtime in bench.only("bulkhead", "runc"):
        for heading, value in measure(bench, runtime).items():
            tables[heading][runtime.name] = [value]
    for (title, unit), samples in tables.items():
        bench.report(title, unit, samples, baseline="")
