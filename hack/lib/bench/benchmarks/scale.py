"""The start of the hundredth live sandbox, beside that of the first."""

from functools import partial

from bench import Bench, seconds, system


def run(bench: Bench) -> None:
    count, window = bench.size(100, 12), bench.size(10, 3)
    bundle = bench.bundle("sleep", "1d")
    for runtime in bench.only("bulkhead"):
        runtime.run(bench.bundle("/bin/true"))
        times = []
        for _ in range(count):
            system.settle()
            times.append(1000 * seconds(partial(runtime.launch, bundle)))
        first, last = f"sandboxes 1-{window}", f"sandboxes {count - window + 1}-{count}"
        samples = {first: times[:window], last: times[-window:]}
        bench.report("Start a sandbox while the earlier ones live", "ms", samples, baseline=first)
