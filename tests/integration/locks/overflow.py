"""Watches each directory with an instance of its own, and prints creations and overflows."""

import ctypes
import os
import select
import struct
import sys

IN_CREATE, IN_Q_OVERFLOW = 0x100, 0x4000

libc = ctypes.CDLL(None)
paths = {libc.inotify_init(): path for path in sys.argv[1:]}
for fd, path in paths.items():
    libc.inotify_add_watch(fd, path.encode(), IN_CREATE)
print("watching", flush=True)
while True:
    for fd in select.select(paths, [], [])[0]:
        events = os.read(fd, 65536)
        while events:
            _, mask, _, size = struct.unpack_from("iIII", events)
            name = events[16:16 + size].rstrip(b"\0").decode()
            print({IN_CREATE: "CREATE", IN_Q_OVERFLOW: "OVERFLOW"}.get(mask, "STRAY"), paths[fd], name,
                  flush=True)
            events = events[16 + size:]
