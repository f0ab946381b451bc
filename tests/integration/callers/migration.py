"""Checkpoints the members of one pod, and restores them in another. ROOTFS must have Python."""

import shlex
from pathlib import Path

from caller import Pod
from scenarios import equal, refused, share_pids
from wire import encode

OPTIONS_TYPE = "containerd.runc.v1.CheckpointOptions"
UNKNOWN = 2
EXIT, OPEN_TCP, EXTERNAL_UNIX_SOCKETS = 1, 2, 3

# Both tell that they are ready by connecting to the test, which listens in an exec.
READY = "while socket.socket().connect_ex(('127.0.0.1', 1)): time.sleep(0.1)"

SINK = f"""import socket, time
sink = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
sink.bind("\\0sink")
{READY}
print(sink.recv(99).decode())"""

SENDER = f"""import signal, socket, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
sink = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
sink.connect("\\0sink")
server = socket.create_server(("127.0.0.1", 80))
near = socket.create_connection(("127.0.0.1", 80))
far = server.accept()[0]
near.send(b"in flight")
{READY}
signal.sigwait([signal.SIGUSR1])
sink.send(far.recv(99))"""


def python(program):
    return "exec python3 -c " + shlex.quote(program)


def launch(pod, name, script, edit=None):
    process = pod.create(name, script, edit).start()
    pod.pause.run("nc -l -p 1")
    return process


def checkpoint(process, *flags):
    options = encode({flag: 1 for flag in (EXIT, *flags)})
    process.call("Checkpoint", {2: str(Path(f"{process.id}.image").absolute()), 3: {1: OPTIONS_TYPE, 2: options}})
    equal(process.finish()[0], 137)


def restore(pod, name, edit=None):
    return pod.create(name, "false", edit, {8: str(Path(f"{name}.image").absolute())}).start()


def namespaces(process):
    return process.run("cd /proc/self/ns; readlink ipc; readlink uts; readlink pid").split()


def migrate():
    old = Pod(name="old").start()
    waiter = old.create("waiter", "n=kept; trap 'echo $n; exit 3' USR1; tail -f /dev/null & wait", share_pids(old)).start()
    sink = launch(old, "sink", python(SINK))
    sender = launch(old, "sender", python(SENDER))
    checkpoint(waiter)
    with refused(UNKNOWN, "--ext-unix-sk"):
        checkpoint(sender, OPEN_TCP)
    checkpoint(sender, OPEN_TCP, EXTERNAL_UNIX_SOCKETS)
    sink.kill(9)
    sink.finish()
    old.stop()

    new = Pod(name="new").start()
    waiter = restore(new, "waiter", share_pids(new))
    sink = launch(new, "sink", python(SINK))
    sender = restore(new, "sender")
    equal(namespaces(waiter), namespaces(new.pause))
    equal([a == b for a, b in zip(namespaces(sender), namespaces(new.pause))], [True, True, False])
    for process in waiter, sender:
        process.kill(10)
    equal([process.finish() for process in (waiter, sender, sink)], [(3, "kept\n"), (0, ""), (0, "in flight\n")])
    new.stop()


if __name__ == "__main__":
    migrate()
