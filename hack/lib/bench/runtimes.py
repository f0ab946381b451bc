"""The OCI runtimes under comparison."""

import itertools
import json
import os
from pathlib import Path

from bench.system import call

_numbers = itertools.count(1)


class Runtime:
    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.name = name
        self.command = [*command, "--root", str(folder / f"state-{name}")]
        self._living: list[str] = []

    def __call__(self, *arguments: str | Path) -> str:
        return call(*self.command, *arguments)

    def prepare(self, bundle: Path) -> str:
        """Returns a new id, and gives the bundle a cgroup of that name."""
        container = f"c{next(_numbers)}"
        config = json.loads((bundle / "config.json").read_text())
        config["linux"]["cgroupsPath"] = f"{os.environ['CGROUP']}/{container}"
        (bundle / "config.json").write_text(json.dumps(config))
        return container

    def run(self, bundle: Path, container: str | None = None) -> str:
        """Runs a container to its end, and returns its output."""
        return self("run", "--bundle", bundle, container or self.prepare(bundle))

    def launch(self, bundle: Path) -> str:
        """Starts a container that lives until delete_all, and returns its id."""
        container = self.prepare(bundle)
        self("run", "--detach", "--bundle", bundle, container)
        self._living.append(container)
        return container

    def delete_all(self) -> None:
        while self._living:
            self("delete", "--force", self._living.pop())


def all_runtimes(engine: str, folder: Path) -> list[Runtime]:
    peers = os.environ["BENCH_PEERS"]
    commands = {
        "bulkhead": [f"{os.environ['BENCH_ROOT']}/bin/bulkhead", "--engine", engine],
        "runc": ["runc"],
        "crun": [f"{peers}/crun"],
        "runsc": [f"{peers}/runsc", "--network=none"],
    }
    return [Runtime(name, command, folder) for name, command in commands.items()]
