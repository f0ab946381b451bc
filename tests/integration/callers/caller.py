"""Calls the shim as the releases of containerd and CRI-O do that Debian does not ship.

Run it inside hack/isolate, in an empty folder, with ROOTFS naming an unpacked busybox image.
"""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from wire import PATIENCE_S, Client, EventSink, Message, encode, in_background

SHIM = "containerd-shim-bulkhead-v2"
SPEC_TYPES = "types.containerd.io/opencontainers/runtime-spec/1/"
CREATED, RUNNING, STOPPED, PAUSED = 1, 2, 3, 4
UNIFIED = Path("/sys/fs/cgroup/cgroup.controllers").exists()
# The RuntimeClass's, as docs/kubernetes.md gives it for each engine.
OVERHEAD_MIB = {"kvm": 200, "qemu-kvm": 264}.get(os.environ.get("BULKHEAD_ENGINE", ""), 392)


@dataclass
class Habits:
    service: str = "containerd.task.v2.Task"
    crio: bool = False
    starts_members: bool = True
    asks_info: bool = False
    sends_params: bool = False
    sends_flags: bool = True
    socket_dir: str | None = None


HABITS = {
    "containerd-2.0": Habits(service="containerd.task.v3.Task", starts_members=False, asks_info=True),
    "containerd-2.3": Habits(asks_info=True, sends_params=True, socket_dir="/run/bulkhead-shim/chosen"),
    "containerd-without-flags": Habits(sends_params=True, sends_flags=False),
    "cri-o": Habits(crio=True),
}


class Process:
    """A container's first process or an exec, with FIFOs that are read to their end."""

    spec: dict

    def __init__(self, pod, container, exec_id=""):
        self.pod = pod
        self.id = container
        self.ref = {1: container, 2: exec_id}
        self.bundle = Path.cwd() / container
        self.input, self.output = (self.bundle / f"{exec_id}.{name}" for name in ("in", "out"))
        self.bundle.mkdir(exist_ok=True)
        os.mkfifo(self.input)
        os.mkfifo(self.output)
        self.text = in_background(self.output.read_text)

    def call(self, method, fields=None):
        return self.pod.client.call(method, self.ref | (fields or {}))

    def start(self):
        self.pid = self.call("Start").number(1)
        return self

    def status(self):
        return self.call("State").number(4)

    def kill(self, signal):
        self.call("Kill", {3: signal})

    def finish(self):
        """Waits for the exit and the end of the output, deletes the process, and returns both."""
        status, text = self.call("Wait").number(1), self.text.result(PATIENCE_S)
        assert self.call("Delete").number(2) == status
        if self.ref[2]:
            self.input.unlink()
            self.output.unlink()
        else:
            self.pod.forget(self)
        return status, text

    def add_exec(self, name, script, stdio=None):
        process = Process(self.pod, self.id, name)
        spec = {1: SPEC_TYPES + "Process", 2: json.dumps(self.spec["process"] | {"args": ["sh", "-c", script]})}
        if stdio is None:
            stdio = {4: str(process.input), 5: str(process.output), 6: str(process.output)}
        process.call("Exec", stdio | {7: spec})
        return process

    def run(self, script):
        status, text = self.add_exec("run", script).start().finish()
        assert status == 0, f"{script}: status {status}: {text}"
        return text


def limit_pod(megabytes):
    """Makes POD_CGROUP, which ends in a slash, with a memory limit, as the kubelet does for a pod."""
    path = os.environ["POD_CGROUP"]
    folder = Path(f"/sys/fs/cgroup{path}" if UNIFIED else f"/sys/fs/cgroup/memory{path}")
    folder.mkdir(parents=True, exist_ok=True)
    if UNIFIED:
        for parent in reversed(folder.parents[:-3]):
            (parent / "cgroup.subtree_control").write_text("+memory")
    (folder / ("memory.max" if UNIFIED else "memory.limit_in_bytes")).write_text(f"{megabytes}M")


class Pod:
    client: Client

    def __init__(self, caller="containerd-2.3", name="pod", annotations=None):
        self.habits = HABITS[caller]
        self.name = name
        self.events_path = "" if self.habits.crio else f"/run/{name}-{os.getpid()}.ttrpc"
        self.sink = None if self.habits.crio else EventSink(self.events_path)
        self.address = ""
        self.annotations = annotations or {}

    def start(self):
        self.pause = self.create(self.name, "exec sleep 100000").start()
        return self

    def spec(self, name, script):
        spec = json.loads((Path(__file__).parent.parent / "lib/config.json").read_text())
        spec["process"]["args"] = ["sh", "-c", script]
        spec["linux"]["cgroupsPath"] = f"{os.environ['POD_CGROUP']}{name}"
        keys = ("cri-o.ContainerType", "cri-o.SandboxID") if self.habits.crio else ("cri.container-type", "cri.sandbox-id")
        values = ("sandbox" if name == self.name else "container", self.name)
        spec["annotations"] = {f"io.kubernetes.{key}": value for key, value in zip(keys, values)} | self.annotations
        if self.habits.crio:
            spec["root"]["path"] = os.environ["ROOTFS"]
        if name != self.name:
            del spec["hostname"]
            for namespace in spec["linux"]["namespaces"]:
                if file := {"network": "net", "ipc": "ipc", "uts": "uts"}.get(namespace["type"]):
                    namespace["path"] = f"/proc/{self.pause.pid}/ns/{file}"
        return spec

    def invoke(self, process, action):
        address = self.events_path.removesuffix(".ttrpc")
        flags = ["-namespace", "tests", "-address", address, "-publish-binary", "/bin/false", "-id", process.id]
        environment = os.environ | {"TTRPC_ADDRESS": self.events_path, "MAX_SHIM_VERSION": "2"}
        stdin = b""
        if action == "delete":
            flags += ["-bundle", str(process.bundle)]
        elif self.habits.sends_params:
            stdin = encode({1: process.id, 2: "tests", 4: "v2.3.0", 5: self.events_path, 6: address, 9: self.habits.socket_dir})
            if not self.habits.sends_flags:
                flags, environment = [], dict(os.environ)
        result = subprocess.run([SHIM, *flags, action], cwd=process.bundle, env=environment, input=stdin,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=PATIENCE_S)
        assert result.returncode == 0, result.stdout.decode()
        return result.stdout

    def prepare(self, name, script, edit=None):
        process = Process(self, name)
        process.spec = self.spec(name, script)
        if edit:
            edit(process.spec)
        (process.bundle / "config.json").write_text(json.dumps(process.spec))
        if not self.address or self.habits.starts_members:
            address = self.invoke(process, "start").decode()
            assert address.startswith("unix:///") and address == address.strip(), address
            if not self.address:
                self.address, self.client = address, Client(address, self.habits.service)
            assert address == self.address, "a member was sent to another shim"
        return process

    def send_create(self, process, fields=None):
        request = {1: process.id, 2: str(process.bundle), 5: str(process.input), 6: str(process.output), 7: str(process.output)}
        if not self.habits.crio:
            request[3] = [{1: "bind", 2: os.environ["ROOTFS"], 4: ["rbind", "rw"]}]
        return self.client.send("Create", request | (fields or {}))

    def create(self, name, script, edit=None, fields=None):
        process = self.prepare(name, script, edit)
        process.pid = self.send_create(process, fields).result(PATIENCE_S).number(1)
        return process

    def forget(self, process):
        """What follows each container's Delete."""
        self.client.call("Shutdown", {1: process.id})
        if not self.habits.crio:
            assert Message(self.invoke(process, "delete")).number(2) == 137
        assert f" {process.bundle}/rootfs " not in Path("/proc/self/mountinfo").read_text()
        shutil.rmtree(process.bundle)

    def restart(self, process):
        """The caller's own restart."""
        self.client.close()
        self.client = Client((process.bundle / "address").read_text(), self.habits.service)

    def shim_pid(self):
        return self.client.call("Connect", {1: self.name}).number(1)

    def stop(self):
        self.pause.kill(9)
        assert self.pause.finish()[0] == 137
        self.client.closed.result(PATIENCE_S)
