"""mapper.py FILE MIB [hold]: fills a new sparse file with "x" through a shared mapping, and never syncs it."""

import mmap
import os
import signal
import sys

size = int(sys.argv[2]) << 20
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT | os.O_TRUNC)
os.ftruncate(fd, size)
view = mmap.mmap(fd, size)
view.write(b"x" * size)
if sys.argv[3:]:
    print("stored", flush=True)
    signal.pause()
os._exit(0)
