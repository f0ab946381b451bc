"""Usage: scenarios.py SCENARIO [ARGUMENT...]. shim.bats says what each one shows."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import wire
from caller import CREATED, OVERHEAD_MIB, RUNNING, SHIM, SPEC_TYPES, STOPPED, Pod, limit_pod
from wire import NOT_FOUND, PATIENCE_S, Message

MIB = 1 << 20


def equal(actual, expected):
    assert actual == expected, f"expected {expected!r}, found {actual!r}"


@contextmanager
def refused(code, words=""):
    try:
        yield
    except wire.Refusal as refusal:
        assert refusal.code == code and words in str(refusal), refusal
    else:
        raise AssertionError("the call succeeded")


def limit_memory(size):
    return lambda spec: spec["linux"]["resources"].update(memory={"limit": size, "swap": size})


def share_pids(pod):
    return lambda spec: spec["linux"]["namespaces"][0].update(path=f"/proc/{pod.pause.pid}/ns/pid")


def figures(process):
    """The memory limit and OOM kills. Like CRI-O, it takes every part to be there."""
    stats = process.call("Stats")[1]
    metrics = stats[2]
    if stats.text(1) == "io.containerd.cgroups.v2.Metrics":
        assert metrics[1] and metrics[2].number(1)
        return metrics[4].number(33), metrics[8].number(5)
    equal(stats.text(1), "io.containerd.cgroups.v1.Metrics")
    assert metrics[2] and metrics[3][1].number(1) and metrics[3][2] and all(metrics[4][n] for n in (34, 35, 36))
    return metrics[4][33].number(1), metrics[9].number(3)


def probe(habits):
    if habits.asks_info:
        info = Message(subprocess.check_output([SHIM, "-info"], input=b""))
        equal((info.text(1), info[4].text(1)), ("io.containerd.bulkhead.v2", SPEC_TYPES + "features/Features"))
        assert "rbind" in json.loads(info[4].text(2))["mountOptions"]
    if habits.crio:
        assert b" version " in subprocess.check_output([SHIM, "--version"])
        assert "ociVersionMin" in json.loads(subprocess.check_output([SHIM, "features"]))


def lifecycle(caller):
    pod = Pod(caller)
    probe(pod.habits)
    pod.start()
    equal(os.path.dirname(pod.address), "unix://" + (pod.habits.socket_dir or "/run/bulkhead-shim"))
    place = os.environ["POD_CGROUP"].replace(":", "/", 1).replace(":", "-")
    assert place + "pod" in Path(f"/proc/{pod.pause.pid}/cgroup").read_text()
    member = pod.create("member", 'read -r line; echo "$line $(hostname)"; exec dd if=/dev/zero bs=64M count=1',
                        limit_memory(16 * MIB))
    assert Path(f"/proc/{member.pid}/stat").exists()
    equal(member.status(), CREATED)
    member.start().kill(0)

    pod.restart(member)
    equal(member.call("Connect").number(2), member.pid)
    equal([entry.number(1) for entry in member.call("Pids").each(1)], [member.pid])
    state = member.call("State")
    equal((state.number(4), state.text(5), state.text(6)), (RUNNING, str(member.input), str(member.output)))

    member.input.write_text("hello\n")
    equal(member.call("Wait").number(1), 137)
    assert (member.bundle / "oom").exists()
    equal(figures(member), (16 * MIB, 1))
    assert member.status() == STOPPED and member.call("Pids").each(1)
    member.kill(signal.SIGTERM)
    with refused(NOT_FOUND):
        member.kill(0)
    equal(member.finish(), (137, "hello box\n"))
    equal(pod.pause.status(), RUNNING)
    pod.stop()
    if pod.sink:
        equal(pod.sink.topics("member"), ["create", "start", "oom", "exit", "delete"])
        equal(pod.sink.topics("pod"), ["create", "start", "exit", "delete"])


def sharing():
    pod = Pod().start()
    look = "cd /proc/self/ns; readlink ipc; readlink uts; readlink net; readlink pid; cat /proc/sys/kernel/random/boot_id"
    pause = pod.pause.run(look).split()
    own = pod.create("own", look).start().finish()[1].split()
    equal([a == b for a, b in zip(pause, own)], [True, True, True, False, True])

    # What a container leaves in the pod's pid namespace ends with it, and its execs end first.
    joined = pod.create("joined", f"{look}; sleep 4242 & read -r line", share_pids(pod)).start()
    straggler = joined.add_exec("straggler", "exec sleep 4243").start()
    joined.input.write_text("\n")
    equal(joined.call("Wait").number(1), 0)
    equal(straggler.status(), STOPPED)
    equal(joined.finish()[1].split(), pause)
    assert "sleep 424" not in pod.pause.run("ps")

    # Containers meet in a volume's FIFO, also once the first that had the volume is gone.
    volume = Path("volume").resolve()
    volume.mkdir()
    os.mkfifo(volume / "fifo")
    bind = {"type": "bind", "source": str(volume), "destination": "/v", "options": ["rbind"]}

    def with_volume(name, script):
        return pod.create(name, script, lambda spec: spec["mounts"].append(bind)).start()

    reader = with_volume("reader", "cat /v/fifo")
    writer = with_volume("writer", "echo one >/v/fifo; read -r line; cat /v/fifo; stat -c %d / /v | uniq | wc -l")
    equal(reader.finish()[1].split(), ["one"])
    writer.input.write_text("\n")
    equal(with_volume("latecomer", "echo two >/v/fifo").finish()[0], 0)
    equal(writer.finish()[1].split(), ["two", "2"])

    # The guest grows for a container that joins, and again when its limit is raised.
    total = "awk '/MemTotal/ { print $2 }' /proc/meminfo"
    small = Pod(name="small", annotations={"io.kubernetes.cri.sandbox-memory": str(64 * MIB)}).start()
    assert int(small.pause.run(total)) < 256 << 10
    big = small.create("big", "exec sleep 1000", limit_memory(300 * MIB)).start()
    big.run("dd if=/dev/zero of=/dev/null bs=260M count=1")
    limit = {"memory": {"limit": 700 * MIB, "swap": 700 * MIB}}
    small.client.call("Update", {1: "big", 2: {1: SPEC_TYPES + "LinuxResources", 2: json.dumps(limit)}})
    equal(figures(big), (700 * MIB, 0))
    assert int(big.run(total)) > 700 << 10

    # It also grows under one that has no limit, beside one that has.
    mixed = Pod(name="mixed", annotations={"io.kubernetes.cri.sandbox-memory": str(64 * MIB)}).start()
    held = mixed.create("held", "exec sleep 1000", limit_memory(64 * MIB)).start()
    equal(mixed.create("free", "exec dd if=/dev/zero of=/dev/null bs=250M count=1").start().finish()[0], 0)
    held.kill(9)
    held.finish()
    mixed.stop()

    # The sandbox takes its members along.
    small.pause.kill(9)
    small.pause.finish()
    equal(big.finish()[0], 137)
    pod.stop()
    exits = [event for _, kind, event in pod.sink.events if kind == "containerd.events.TaskExit"]
    equal([event.text(2) for event in exits if event.text(1) == "joined"], ["straggler", "joined"])


def fitting():
    os.environ["POD_CGROUP"] += "kubepod/"
    limit_pod(64 + OVERHEAD_MIB)
    pod = Pod(annotations={"io.kubernetes.cri.sandbox-memory": str(64 * MIB)}).start()
    member = pod.create("member", "exec sleep 1000", limit_memory(64 * MIB)).start()
    member.run("dd if=/dev/zero of=/dev/null bs=56M count=1")

    # One with no limit, as an ephemeral container is, runs the guest out of memory and not the pod's cgroup.
    hog = pod.create("hog", "exec dd if=/dev/zero of=/dev/null bs=1000M count=1").start()
    equal(hog.call("Wait").number(1), 137)
    equal(figures(hog)[1], 1)
    hog.finish()

    # The kubelet raises the pod's limit before the container's.
    limit_pod(300 + OVERHEAD_MIB)
    limit = {"memory": {"limit": 300 * MIB, "swap": 300 * MIB}}
    pod.client.call("Update", {1: "member", 2: {1: SPEC_TYPES + "LinuxResources", 2: json.dumps(limit)}})
    member.run("dd if=/dev/zero of=/dev/null bs=290M count=1")
    member.kill(9)
    member.finish()
    pod.stop()


def layers():
    """More layers than the kernel's page of options can name, and a mount beneath the root."""
    folders = [Path.cwd() / "snapshots" / str(number) / "fs" for number in range(100)]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / folder.parent.name).touch()
    shutil.copytree(os.environ["ROOTFS"], folders[0], symlinks=True, dirs_exist_ok=True)
    (folders[1] / "link").symlink_to("/root")
    for name in "upper", "work":
        os.mkdir(name)
    options = [f"upperdir={Path.cwd()}/upper", f"workdir={Path.cwd()}/work", "lowerdir=" + ":".join(map(str, folders))]
    assert len(options[2]) > 4096
    mounts = [{1: "overlay", 2: "overlay", 4: options}, {1: "bind", 2: str(folders[7]), 3: "link", 4: ["bind", "ro"]}]
    pod = Pod()
    process = pod.create(pod.name, "ls -d /[0-9]* | wc -l; ls /root; touch /root/x 2>&1", fields={3: mounts})
    equal(process.start().finish(), (1, "100\n7\ntouch: /root/x: Read-only file system\n"))


def user_namespace():
    """A pod with hostUsers: false, as containerd 2 sends it. No file on the node has a mapped owner beforehand."""
    maps = ["uidmap=0:100000:1000,1000:300000:1000", "gidmap=0:200000:65536"]
    mappings = {
        "uidMappings": [{"containerID": 0, "hostID": 100000, "size": 1000}, {"containerID": 1000, "hostID": 300000, "size": 1000}],
        "gidMappings": [{"containerID": 0, "hostID": 200000, "size": 65536}],
    }
    here = Path.cwd()
    memory, disk = (here / "volumes/kubernetes.io~empty-dir" / name for name in ("memory", "disk"))
    part = here / "volume-subpaths/memory/member/0"
    for folder in memory, disk, part, *map(Path, ("layer", "upper", "work")):
        folder.mkdir(parents=True)
    Path("layer/owned").touch()
    os.chown("layer/owned", 1007, 8)
    os.chown("upper", 100000, 200000)
    shutil.copytree(os.environ["ROOTFS"], "native", symlinks=True)
    subprocess.check_call(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", memory])
    (memory / "part").mkdir()
    subprocess.check_call(["mount", "--bind", memory / "part", part])

    def isolate(path, volumes):
        def edit(spec):
            spec["linux"]["namespaces"].append({"type": "user", "path": path})
            spec["linux"] |= mappings
            spec["process"]["cwd"] = "/made/for/it"
            spec["mounts"] += [{"destination": target, "type": "bind", "source": str(source), "options": ["rbind"]} | mappings
                               for target, source in volumes.items()]
        return edit

    def owner(path):
        return os.stat(path).st_uid, os.stat(path).st_gid

    pod = Pod()
    bind = {1: "bind", 2: str(here / "native"), 4: ["rbind", "rw", *maps]}
    pod.pause = pod.create(pod.name, "exec sleep 100000", isolate("/proc/self/ns/user", {}), {3: [bind]}).start()
    equal(pod.pause.run("touch /new; stat -c %u:%g /bin/busybox /new"), "0:0\n0:0\n")
    equal(owner("native/new"), (0, 0))

    layers = [f"lowerdir={here}/layer:{os.environ['ROOTFS']}", f"upperdir={here}/upper", f"workdir={here}/work"]
    script = """readlink /proc/self/ns/user; echo more >>/owned; touch new /memory/new /part/new /disk/new
        stat -c '%n %u:%g' /bin/busybox /owned . /memory /part /disk/new"""
    volumes = {"/memory": memory, "/part": part, "/disk": disk}
    member = pod.create("member", script, isolate(f"/proc/{pod.pause.pid}/ns/user", volumes),
                        {3: [{1: "overlay", 2: "overlay", 4: maps + layers}]})
    assert f" {here}/layer " not in Path("/proc/self/mountinfo").read_text()
    owners = "/bin/busybox 0:0\n/owned 1007:8\n. 0:0\n/memory 0:0\n/part 0:0\n/disk/new 0:0\n"
    equal(member.start().finish(), (0, pod.pause.run("readlink /proc/self/ns/user") + owners))
    equal([owner(path) for path in ("layer/owned", "upper/owned", disk / "new")], [(1007, 8), (300007, 200008), (0, 0)])
    pod.stop()
    subprocess.check_call(["umount", part, memory])


def streams():
    pod = Pod().start()
    cat = pod.pause.add_exec("cat", "cat").start()
    cat.input.write_text("first ")
    cat.input.write_text("x" * MIB)
    cat.call("CloseIO", {3: 1})
    equal(cat.finish(), (0, "first " + "x" * MIB))

    # An exec's background job keeps the output until the exec is deleted.
    job = pod.pause.add_exec("job", "(until [ -e /dev/shm/go ]; do sleep 0.1; done; echo late) & echo early").start()
    equal(job.call("Wait").number(1), 0)
    pod.pause.run("touch /dev/shm/go")
    equal(job.finish(), (0, "early\nlate\n"))
    daemon = pod.pause.add_exec("daemon", "sleep 100000 & echo early").start()
    equal(daemon.call("Wait").number(1), 0)
    daemon.call("Delete")
    equal(daemon.text.result(PATIENCE_S), "early\n")

    # One whose output is thrown away may go on writing.
    script = "(until [ -e /dev/shm/deleted ]; do sleep 0.1; done; (seq 99999); echo $? >/dev/shm/status) &"
    unheard = pod.pause.add_exec("unheard", script, {}).start()
    unheard.call("Wait")
    unheard.call("Delete")
    equal(pod.pause.run("cd /dev/shm; touch deleted; until [ -s status ]; do sleep 0.1; done; cat status"), "0\n")

    logger = Path("logger").absolute()
    logger.write_text('#!/bin/sh\necho >&5\n{ echo "$CONTAINER_NAMESPACE $CONTAINER_ID $1"; cat <&3; cat <&4; } >"$2"\n')
    logger.chmod(0o755)
    for scheme in "binary", "binary-v2":
        uri = f"{scheme}://{logger}?to+file={Path.cwd()}%2Flog"
        member = pod.create("logged", "echo out; echo err >&2", fields={6: uri, 7: uri}).start()
        member.output.write_text("")
        member.finish()
        equal(Path("log").read_text(), "tests logged to file\nout\nerr\n")
    member = pod.prepare("unlogged", "true")
    with refused(2, "did not confirm"):
        pod.send_create(member, {6: "binary-v2:///bin/true"}).result()
    pod.stop()


def mapping():
    volume = Path("volume").resolve()
    volume.mkdir()

    def holder(pod, name):
        def mount(spec):
            spec["mounts"] += [{"type": "bind", "source": str(source), "destination": target, "options": ["rbind"]}
                               for source, target in ((volume, "/v"), (Path("store").resolve(), "/store"))]

        process = pod.create(name, f"exec /store /v/{name}", mount).start()
        deadline = time.monotonic() + PATIENCE_S
        while not (volume / f"{name}.stored").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return process

    def assert_stored(process, status):
        equal(process.call("Wait").number(1), status)
        equal((volume / process.id).read_bytes().count(b"x"), 8 * MIB)
        process.finish()

    pod = Pod().start()
    killed = holder(pod, "killed")
    killed.kill(9)
    assert_stored(killed, 137)
    bystander = holder(pod, "bystander")
    pod.pause.kill(9)
    assert_stored(bystander, 137)
    pod.pause.finish()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
