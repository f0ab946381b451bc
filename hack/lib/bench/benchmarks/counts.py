"""VM exits, page faults and system calls of one `run`, which depend little on the hardware."""

from functools import partial

from bench import Bench, counters

EVENTS = {
    "VM exits": "kvm/kvm_exit",
    "  for guest page faults": "kvm/kvm_page_fault",
    "  to bulkhead-vm": "kvm/kvm_userspace_exit",
    "host page faults": "exceptions/page_fault_user",
    "host system calls": "raw_syscalls/sys_enter",
    "host context switches": "sched/sched_switch",
}


def run(bench: Bench) -> None:
    bundle = bench.bundle("/bin/true")
    for runtime in bench.only("bulkhead", "runc", "crun"):
        runtime.run(bundle)
        rounds = [
            counters.count(EVENTS, partial(runtime.run, bundle, runtime.prepare(bundle)))
            for _ in range(bench.size(5, 1))
        ]
        samples = {name: [float(counts[name]) for counts in rounds] for name in rounds[0]}
        happened = {name: values for name, values in samples.items() if any(values)}
        bench.report(f"One run of /bin/true by {runtime.name}", "events", happened)
