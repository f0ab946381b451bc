"""Usage: overhead.py LIMIT_MIB. Prints what a pod's cgroup on the host holds, idle and at that limit."""

import os
import sys
import time
from pathlib import Path

from caller import OVERHEAD_MIB, UNIFIED, Pod, limit_pod
from soak import anonymous_kib

MIB = 1 << 20
IDLE_S = 10


def counters(path):
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


def held_mib(cgroup):
    """All but the host's page cache, which the kernel takes back before it kills."""
    if UNIFIED:
        folder = Path(f"/sys/fs/cgroup{cgroup}")
        used, stat = int((folder / "memory.current").read_text()), counters(folder / "memory.stat")
        return (used - stat["file"] + stat["shmem"]) / MIB
    folder = Path(f"/sys/fs/cgroup/memory{cgroup}")
    used, stat = int((folder / "memory.usage_in_bytes").read_text()), counters(folder / "memory.stat")
    return (used - stat["total_cache"] + stat["total_shmem"]) / MIB


def cpu_s(cgroup):
    if UNIFIED:
        return counters(Path(f"/sys/fs/cgroup{cgroup}/cpu.stat"))["usage_usec"] / 1e6
    return int(Path(f"/sys/fs/cgroup/cpuacct{cgroup}/cpuacct.usage").read_text()) / 1e9


def peak_mib(process, script, cgroup):
    load = process.add_exec("load", script).start()
    ended, peak = process.pod.client.send("Wait", load.ref), 0
    while not ended.done():
        peak = max(peak, held_mib(cgroup))
        time.sleep(0.05)
    status, text = load.finish()
    assert status == 0, text
    return peak


def fill_page_cache(megabytes):
    """From a sparse file: one that was written would stay in the cgroup too, where the host's /tmp is a tmpfs."""
    return f"truncate -s {megabytes}M /tmp/file && dd if=/tmp/file of=/dev/null bs=1M && rm /tmp/file"


def measure(limit_mib):
    limit = limit_mib * MIB
    limit_pod(limit_mib + OVERHEAD_MIB)
    pod = Pod(name=f"pod{limit_mib}", annotations={"io.kubernetes.cri.sandbox-memory": str(limit)}).start()
    cgroup = os.environ["POD_CGROUP"] + pod.name
    member = pod.create("member", "exec sleep 100000",
                        lambda spec: spec["linux"]["resources"].update(memory={"limit": limit})).start()
    time.sleep(IDLE_S)
    began = cpu_s(cgroup)
    time.sleep(IDLE_S)
    idle_millicores, idle = (cpu_s(cgroup) - began) / IDLE_S * 1000, held_mib(cgroup)

    meminfo = dict(line.split()[:2] for line in member.run("cat /proc/meminfo").splitlines())
    available = int(meminfo["MemAvailable:"]) // 1024

    own_memory = f"dd if=/dev/zero of=/dev/null bs={limit_mib - 8 - limit_mib // 256}M count=1"
    at_limit = peak_mib(member, f"{fill_page_cache(limit_mib)} && {own_memory}", cgroup)
    unlimited = pod.create("unlimited", "exec sleep 100000").start()
    full = peak_mib(unlimited, fill_page_cache(limit_mib + OVERHEAD_MIB), cgroup)

    shim = anonymous_kib(Path(f"/proc/{pod.shim_pid()}/status").read_text())
    figures = limit_mib, available, idle, at_limit - limit_mib, full - limit_mib, idle_millicores, shim
    print(*map(round, figures), sep="\t", flush=True)
    for process in member, unlimited:
        process.kill(9)
        process.finish()
    pod.stop()


if __name__ == "__main__":
    print("limit MiB", "available in the guest MiB", "idle MiB", "peak over the limit MiB", "with the guest full MiB",
          "idle millicores", "shim KiB", sep="\t")
    measure(int(sys.argv[1]))
