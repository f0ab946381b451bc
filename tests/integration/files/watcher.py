"""Prints the inotify events of the directories named, one a line, but for reads and opens."""

import ctypes
import os
import struct
import sys

EVENTS = {0x2: "MODIFY", 0x4: "ATTRIB", 0x8: "CLOSE_WRITE", 0x40: "MOVED_FROM", 0x80: "MOVED_TO",
          0x100: "CREATE", 0x200: "DELETE", 0x400: "DELETE_SELF"}

libc = ctypes.CDLL(None)
fd = libc.inotify_init()
paths = {libc.inotify_add_watch(fd, path.encode(), sum(EVENTS)): path for path in sys.argv[1:]}
print("watching", flush=True)
with open(fd, "rb") as events:
    while True:
        watch, mask, _, size = struct.unpack("iIII", events.read(16))
        name = events.read(size).rstrip(b"\0").decode()
        for bit, event in EVENTS.items():
            if mask & bit:
                print(event, os.path.join(paths[watch], name).rstrip("/"), flush=True)
