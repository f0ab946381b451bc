"""Runs the chosen benchmarks. hack/bench has prepared the place, and documents the options."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from bench import Bench, CommandFailed, system

CONTENDERS = ["bulkhead", "runc", "crun", "runsc", "qemu"]


def load_benchmarks() -> dict[str, ModuleType]:
    folder = Path(__file__).parent / "benchmarks"
    names = [module.name for module in pkgutil.iter_modules([str(folder)])]
    return {name: importlib.import_module(f"bench.benchmarks.{name}") for name in names}


def parse_options(benchmarks: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench", usage="see hack/bench --help", allow_abbrev=False
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--only", type=lambda text: text.split(","), default=CONTENDERS)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--chart", type=Path)
    for flag in ("--check", "--emulated", "--list", "--quick"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_intermixed_args()
    for given, known in ((options.names, benchmarks), (options.only, CONTENDERS)):
        for name in set(given) - set(known):
            parser.error(f"{name} is not one of {', '.join(known)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.chart and options.names and "start" not in options.names:
        parser.error("--chart needs the start benchmark")
    return options


def main() -> int:
    benchmarks = load_benchmarks()
    options = parse_options(list(benchmarks))
    if options.list:
        for name, module in benchmarks.items():
            print(f"{name:10} {(module.__doc__ or '').splitlines()[0]}")
    if options.check:
        print(*options.names or benchmarks)
    if options.check or options.list:
        return 0
    print(system.describe(), flush=True)
    status = 0
    for name in options.names or benchmarks:
        try:
            with Bench(options) as bench:
                benchmarks[name].run(bench)
        except CommandFailed as failure:
            print(f"bench: {name}: {failure}", file=sys.stderr)
            status = 1
    return status


sys.exit(main())
