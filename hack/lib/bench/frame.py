"""What a benchmark is given: the runtimes, bundles to run, and fair ways to compare and report."""

import argparse
import json
import math
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any

from bench import system
from bench.runtimes import Runtime, all_runtimes

Samples = dict[str, list[float]]


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.scratch = Path(tempfile.mkdtemp())
        self.engine = "qemu-tcg" if options.emulated else "kvm"
        self.runtimes = [r for r in all_runtimes(self.engine, self.scratch) if self.wants(r.name)]

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        for runtime in self.runtimes:
            runtime.delete_all()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def wants(self, name: str) -> bool:
        return name in self.options.only

    def only(self, *names: str) -> list[Runtime]:
        return [runtime for runtime in self.runtimes if runtime.name in names]

    def size(self, full: int, quick: int) -> int:
        return quick if self.options.quick else full

    def rounds(self, usual: int) -> int:
        return self.options.rounds or self.size(usual, min(usual, 3))

    def bundle(
        self, *args: str, image: str = "busybox", edit: Callable[[Any], object] | None = None
    ) -> Path:
        """runc's default spec over a writable root, which this benchmark's bundles have in common."""
        rootfs = self.scratch / image  # a path that is absolute names a root that exists
        if not rootfs.exists():
            rootfs.mkdir()
            system.call("tar", "-C", rootfs, "-xf", os.environ[f"BENCH_IMAGE_{image.upper()}"])
        bundle = Path(tempfile.mkdtemp(dir=self.scratch))
        system.call("runc", "spec", "--bundle", bundle)
        config = json.loads((bundle / "config.json").read_text())
        config["process"].update(args=args, terminal=False)
        config["root"] = {"path": str(rootfs)}
        if edit:
            edit(config)
        (bundle / "config.json").write_text(json.dumps(config))
        return bundle

    def compare(
        self,
        title: str,
        unit: str,
        samplers: Mapping[str, Callable[[], float]],
        rounds: int,
        baseline: str = "runc",
        slow: Container[str] = (),
        warm_up: bool = True,
    ) -> Samples:
        """Warms each sampler up, then has them take turns, so that noise falls on all alike.

        The slow ones take only every fifth turn.
        """
        samples: Samples = {name: [] for name in samplers}
        for sampler in samplers.values() if warm_up else ():
            sampler()
        for turn in range(self.rounds(rounds)):
            for name, sampler in samplers.items():
                if name not in slow or turn % 5 == 0:
                    system.settle()
                    samples[name].append(sampler())
        self.report(title, unit, samples, baseline)
        return samples

    def report(self, title: str, unit: str, samples: Samples, baseline: str = "runc") -> None:
        base = statistics.median(samples.get(baseline, [0]))
        ratio_heading = f"x {baseline}" if base > 0 else ""
        print(f"\n{title}, in {unit}\n  {'':28}{'median':>10}{'p99':>10}{'n':>5}  {ratio_heading}")
        for name, values in samples.items():
            median = statistics.median(values)
            p99 = sorted(values)[math.ceil(0.99 * len(values)) - 1]
            ratio = f"{median / base:.2f}" if base > 0 else ""
            print(
                f"  {name:28}{_figure(median):>10}{_figure(p99):>10}{len(values):5}  {ratio}",
                flush=True,
            )


def _figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"
