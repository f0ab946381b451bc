"""Work that needs only the CPU and memory, timed inside the container."""

from functools import partial
from pathlib import Path

from bench import Bench, Runtime

TIMED = "import time; start = time.perf_counter(); {}; print(1000 * (time.perf_counter() - start))"
WORK = {
    "Sum a million squares in Python": "sum(i * i for i in range(1_000_000))",
    "Fill 192 MiB of new memory": "held = b'x' * (192 << 20)",
}


def reported_ms(runtime: Runtime, bundle: Path) -> float:
    return float(runtime.run(bundle))


def run(bench: Bench) -> None:
    for title, code in WORK.items():
        bundle = bench.bundle("python3", "-S", "-c", TIMED.format(code), image="python")
        samplers = {r.name: partial(reported_ms, r, bundle) for r in bench.only("bulkhead", "runc")}
        bench.compare(title, "ms", samplers, rounds=5)
