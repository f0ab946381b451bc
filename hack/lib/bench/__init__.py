"""The frame of hack/bench. A benchmark is a module in benchmarks/ with `run(bench: Bench)`."""

from bench.frame import Bench
from bench.runtimes import Runtime
from bench.system import CommandFailed, call, seconds

__all__ = ["Bench", "CommandFailed", "Runtime", "call", "seconds"]
