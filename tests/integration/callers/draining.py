"""A pod in the namespace "pod", whose containers send to a host that is slow to read."""

import socket
import threading
import time

from caller import RUNNING, Pod


def join(spec):
    next(each for each in spec["linux"]["namespaces"] if each["type"] == "network")["path"] = "/run/netns/pod"


def sip(connection, size):
    with connection:
        while connection.recv(size):
            time.sleep(0.1)


server = socket.create_server(("10.9.0.1", 7000))
pod = Pod()
pod.pause = pod.create(pod.name, "exec sleep 100000", join).start()

# This socket always has bytes to send and never stalls, so a wait for it would never end.
streamer = pod.create("streamer", "exec nc 10.9.0.1 7000 </dev/zero").start()
threading.Thread(target=sip, args=(server.accept()[0], 1 << 16), daemon=True).start()

# This one is closed, and is read so slowly that it outlasts the test.
other_server = socket.create_server(("10.9.0.1", 7001))
streamer.run("one-connection fill 10.9.0.1:7001")
threading.Thread(target=sip, args=(other_server.accept()[0], 1 << 11), daemon=True).start()

sender = pod.create("sender", "exec one-connection fill 10.9.0.1:7000").start()
upload = server.accept()[0]
streamer.run("until grep -q ':1B58 04 ' /proc/net/tcp; do sleep .1; done; sleep .5")  # FIN_WAIT1
assert sender.status() == RUNNING
size = len(upload.makefile("rb").read())
assert sender.finish() == (0, f"connected\nsent {size}\n")
streamer.run("grep -q ':1B59 04 ' /proc/net/tcp")

streamer.kill(9)
assert streamer.finish()[0] == 137
pod.stop()
