"""`exec` of /bin/true in a running container."""

from functools import partial

from bench import Bench, Runtime, seconds


def exec_ms(runtime: Runtime, container: str) -> float:
    return 1000 * seconds(lambda: runtime("exec", container, "/bin/true"))


def run(bench: Bench) -> None:
    bundle = bench.bundle("sleep", "1d")
    samplers = {r.name: partial(exec_ms, r, r.launch(bundle)) for r in bench.runtimes}
    bench.compare("Exec /bin/true in a running container", "ms", samplers, rounds=30, slow=("runsc",))
