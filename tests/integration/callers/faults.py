"""Usage: faults.py ROUNDS SEED. Kills a pod's shim, or one of its children, at random moments of its life."""

import faulthandler
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from caller import Pod
from wire import PATIENCE_S, Message, Refusal, in_background


def live(pod, first, processes):
    """What the shim reports as a success must have been one."""
    pod.send_create(first).result(PATIENCE_S)
    pod.pause = first.start()
    member = pod.prepare(f"{pod.name}-member", "echo finished")
    processes.append(member)
    pod.send_create(member).result(PATIENCE_S)
    for process in member, pod.pause.add_exec("probe", "echo finished"):
        if process.start().call("Wait").number(1) == 0:
            assert process.text.result(PATIENCE_S) == "finished\n"


def pids(*pattern):
    return [int(pid) for pid in subprocess.run(["pgrep", *pattern], stdout=subprocess.PIPE).stdout.split()]


def run_round(name, delay_s, kill_child):
    """Without a delay, nothing is killed. Returns how long the pod's life took."""
    pod = Pod("containerd-2.0", name)
    first = pod.prepare(name, "exec sleep 100000")
    (shim,) = pids("--runstates", "R,S,D", "--newest", "--full", f"^[^ ]*containerd-shim-bulkhead-v2 .*-id {name}( |$)")
    processes = [first]
    began = time.monotonic()
    life = in_background(live, pod, first, processes)
    if delay_s is not None:
        time.sleep(delay_s)
        victim = random.choice(kill_child and pids("--parent", str(shim)) or [shim])
        print(f"{name}: killing {victim} after {delay_s:.2f} s; the shim is {shim}", flush=True)
        subprocess.run(["kill", f"-{signal.SIGKILL:d}", str(victim)])
    error = life.exception(PATIENCE_S / 2)
    if error and (delay_s is None or not isinstance(error, (Refusal, ConnectionError))):
        raise error
    took_s = time.monotonic() - began

    with suppress(ConnectionError):
        pod.client.send("Shutdown", {1: name})  # as after a Create that failed
    # containerd does this for each task of a shim that has died, or that it has given up on.
    for process in reversed(processes):
        assert Message(pod.invoke(process, "delete")).number(2) == 137
        assert f" {process.bundle}/rootfs " not in Path("/proc/self/mountinfo").read_text()
        assert not list(process.bundle.rglob("bulkhead.json"))
    pod.client.closed.exception(PATIENCE_S)
    return took_s


def kill_between_create_and_start():
    """However the start ends, the container has stopped and can be deleted."""
    pod = Pod("containerd-2.0", "early").start()
    for number in range(5):
        member = pod.create(f"early{number}", "exec sleep 100000")
        os.kill(member.pid, signal.SIGKILL)
        with suppress(Refusal):
            member.start()
        assert member.finish()[0] == 137
    pod.stop()


def main(rounds, seed):
    faulthandler.register(signal.SIGTERM, chain=True)
    random.seed(seed)
    run_round("warm-up", None, False)
    kill_between_create_and_start()
    life_s = run_round("timed", None, False)
    for number in range(rounds):
        run_round(f"pod{number}", random.uniform(0, life_s), number % 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
