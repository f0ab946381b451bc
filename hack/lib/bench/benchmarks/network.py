"""One TCP stream from a guest to the host, direct and through the gate, beside QEMU's virtio-net."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from bench import Bench, Runtime, call

PORT = 5000
MAC = "02:00:00:00:00:02"
GATED_HOST = "10.9.3.1"
SENDER = ("dd", "if=/dev/zero", "bs=128k", "status=none")
SERVER = ("nc", "-ll", "-p", str(PORT), "-e", *SENDER)
GUEST_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod /modules/$module; done
ip address add {address}/24 dev eth0
ip link set eth0 up
exec {server}
"""


def run_lines(*commands: str) -> None:
    for command in commands:
        call(*command.split())


def make_namespace(number: int, stack: ExitStack) -> tuple[str, str]:
    """Returns the name and the address of a namespace that has a link to this one."""
    name, address = f"bench{number}", f"10.9.{number}.2"
    call("ip", "netns", "add", name)
    stack.callback(call, "ip", "netns", "delete", name)
    run_lines(
        f"ip link add {name} up type veth peer name eth0 address {MAC} netns {name}",
        f"ip address add 10.9.{number}.1/24 dev {name}",
        f"ip -n {name} address add {address}/24 dev eth0",
        f"ip -n {name} link set eth0 up",
    )
    return name, address


def join(namespace: str, config: Any) -> None:
    for entry in config["linux"]["namespaces"]:
        if entry["type"] == "network":
            entry["path"] = f"/run/netns/{namespace}"


def make_initramfs(bench: Bench, address: str) -> Path:
    """bulkhead's own, for its modules, with a shell that runs the server."""
    tree, archive = bench.scratch / "peer", bench.scratch / "peer.cpio"
    (tree / "bin").mkdir(parents=True)
    shutil.copy(os.environ["BENCH_BUSYBOX"], tree / "bin")
    (tree / "serve").write_text(GUEST_INIT.format(address=address, server=" ".join(SERVER)))
    (tree / "serve").chmod(0o755)
    shutil.copy(f"{os.environ['BENCH_ROOT']}/lib/bulkhead/guest/initramfs", archive)
    call("sh", "-c", f"cd {tree} && find . | cpio --quiet -o -H newc >>{archive}")
    return archive


def start_qemu(bench: Bench, namespace: str, address: str, stack: ExitStack) -> None:
    run_lines(f"ip -n {namespace} tuntap add tap0 mode tap", f"ip -n {namespace} link set tap0 up")
    for source, target in ("eth0", "tap0"), ("tap0", "eth0"):
        run_lines(
            f"tc -n {namespace} qdisc add dev {source} ingress",
            f"tc -n {namespace} filter add dev {source} ingress u32 match u32 0 0"
            f" action mirred egress redirect dev {target}",
        )
    machine = "-accel kvm -cpu host" if bench.engine == "kvm" else "-cpu max"
    command = (
        f"ip netns exec {namespace} qemu-system-x86_64 -M q35 {machine} -smp {os.cpu_count()} -m 256"
        f" -nodefaults -display none -no-reboot -initrd {make_initramfs(bench, address)}"
        f" -kernel {os.environ['BENCH_ROOT']}/lib/bulkhead/guest/vmlinux"
        " -netdev tap,id=n,ifname=tap0,script=no,downscript=no,vhost=off"
        f" -device virtio-net-pci,netdev=n,mac={MAC},romfile="
    )
    kernel_options = "cryptomgr.notests no_timer_check rdinit=/serve"
    qemu = stack.enter_context(subprocess.Popen([*command.split(), "-append", kernel_options]))
    stack.callback(qemu.kill)


def connect(address: str) -> socket.socket:
    deadline = time.monotonic() + 120
    while True:
        try:
            return socket.create_connection((address, PORT))
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def start_gated(
    bench: Bench, runtime: Runtime, stack: ExitStack
) -> Callable[[], socket.socket]:
    """A policy lets nothing in, so this container is the client. It connects again and again."""
    namespace, _ = make_namespace(3, stack)
    listener = stack.enter_context(socket.create_server((GATED_HOST, PORT)))
    policy = Path("/etc/bulkhead/policies/bench.json")
    policy.parent.mkdir(exist_ok=True)
    policy.write_text(json.dumps({"version": 1, "allow": [GATED_HOST]}))

    def edit(config: Any) -> None:
        join(namespace, config)
        config["annotations"] = {"io.bulkhead.policy": "bench"}

    client = f"while :; do nc {GATED_HOST} {PORT} -e sh -c 'read go; exec {' '.join(SENDER)}'; done"
    runtime.launch(bench.bundle("sh", "-c", client, edit=edit))

    def accept() -> socket.socket:
        stream, _ = listener.accept()
        stream.sendall(b"go\n")
        return stream

    return accept


def megabits_per_second(open_stream: Callable[[], socket.socket], seconds: float) -> float:
    room = bytearray(1 << 20)
    with open_stream() as stream:
        stream.recv_into(room)
        start, size = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            size += stream.recv_into(room)
        return size * 8 / 1e6 / (time.perf_counter() - start)


def run(bench: Bench) -> None:
    samplers: dict[str, Callable[[], float]] = {}
    seconds = bench.size(2, 1)
    with ExitStack() as stack:
        for number, runtime in enumerate(bench.only("bulkhead", "runc"), 1):
            namespace, address = make_namespace(number, stack)
            runtime.launch(bench.bundle(*SERVER, edit=partial(join, namespace)))
            samplers[runtime.name] = partial(megabits_per_second, partial(connect, address), seconds)
        for runtime in bench.only("bulkhead"):
            accept = start_gated(bench, runtime, stack)
            samplers["bulkhead, through the gate"] = partial(megabits_per_second, accept, seconds)
        if bench.wants("qemu"):
            namespace, address = make_namespace(0, stack)
            start_qemu(bench, namespace, address, stack)
            samplers["qemu virtio-net"] = partial(megabits_per_second, partial(connect, address), seconds)
        title = "Send one TCP stream to the host"
        bench.compare(title, "Mbit/s", samplers, rounds=5, baseline="qemu virtio-net")
