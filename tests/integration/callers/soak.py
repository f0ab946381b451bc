"""Usage: soak.py STARTS EXECS. Fails if the shim or the agent grows while one pod does that work."""

import os
import shutil
import sys
import time
from pathlib import Path

from caller import Pod
from wire import PATIENCE_S

ROUNDS = 4
WARM_UP = 3
# What may be gained, for allocators round up. A leak of 256 bytes for each exec exceeds it in a full run.
SLACK = {"shim KiB": 192, "agent KiB": 192}
if os.environ.get("SANITIZED"):
    SLACK["shim KiB"] = sys.maxsize  # ASan holds freed memory back


def see_guest(spec):
    """Without a pid namespace of its own, a container sees the agent as pid 1."""
    del spec["linux"]["namespaces"][0]
    for capabilities in spec["process"]["capabilities"].values():
        capabilities.append("CAP_SYS_PTRACE")


def anonymous_kib(status):
    return int(status.split("RssAnon:")[1].split()[0])


def measure(pod, observer):
    status, descriptors, mounts = observer.run("cat /proc/1/status; echo @; ls /proc/1/fd; echo @; cat /proc/1/mountinfo").split("@")
    shim = Path(f"/proc/{pod.shim_pid()}")
    return {
        "shim KiB": anonymous_kib((shim / "status").read_text()),
        "shim descriptors": len(os.listdir(shim / "fd")),
        "shim threads": len(os.listdir(shim / "task")),
        "agent KiB": anonymous_kib(status),
        "agent descriptors": len(descriptors.split()),
        "guest mounts": len(mounts.splitlines()),
    }


def fail_to_create(pod):
    """On the host, after the container's streams have been connected."""
    process = pod.prepare("unborn", "true", lambda spec: spec.update(hooks={"prestart": [{"path": "/bin/false"}]}))
    assert "prestart" in str(pod.send_create(process).exception(PATIENCE_S))
    shutil.rmtree(process.bundle)


def work(pod, starts, execs):
    fail_to_create(pod)
    for number in range(starts):
        assert pod.create(f"crash-{number}", "echo crashed; exit 1").start().finish() == (1, "crashed\n")
    for _ in range(execs):
        assert pod.pause.run("echo probed") == "probed\n"


def growth(before, now):
    return {name: now[name] - before[name] for name in now if now[name] > before[name] + SLACK.get(name, 0)}


def main(starts, execs):
    pod = Pod().start()
    observer = pod.create("observer", "exec sleep 100000", see_guest).start()
    work(pod, WARM_UP, WARM_UP)
    before = measure(pod, observer)
    print("starts", "execs", *before, sep="\t")
    print(0, 0, *before.values(), sep="\t", flush=True)
    for done in range(1, ROUNDS + 1):
        work(pod, starts // ROUNDS, execs // ROUNDS)
        print(starts // ROUNDS * done, execs // ROUNDS * done, *measure(pod, observer).values(), sep="\t", flush=True)

    # A thread may outlast its reply by a moment.
    deadline = time.monotonic() + PATIENCE_S / 10
    while grown := growth(before, measure(pod, observer)):
        assert time.monotonic() < deadline, f"grew by {grown}"
    observer.kill(9)
    observer.finish()
    pod.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
