"""Usage: upgrade.py COMMAND... Runs a pod across the command, which replaces the installation."""

import subprocess
import sys

from caller import RUNNING, Pod


def version(pod):
    return pod.client.call("Connect", {1: pod.name}).text(3)


def main(command):
    old = Pod(name="old").start()
    subprocess.run(command, check=True)
    new = Pod(name="new").start()
    assert version(new) != version(old)

    old.restart(old.pause)
    assert old.pause.status() == RUNNING
    assert old.pause.run("echo probed") == "probed\n"
    assert old.create("joiner", "echo joined; exit 3").start().finish() == (3, "joined\n")
    old.stop()
    new.stop()


if __name__ == "__main__":
    main(sys.argv[1:])
