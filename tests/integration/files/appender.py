"""appender.py LETTER: once the other side is there too, appends lines of many lengths to "log", one write each."""

import os
import sys
import time

letter = sys.argv[1]
fd = os.open("log", (os.O_WRONLY if letter == "a" else os.O_RDWR) | os.O_APPEND | os.O_CREAT)
open(f"{letter}.ready", "w").close()
while not all(os.path.exists(f"{side}.ready") for side in "abh"):
    time.sleep(0.01)
for length in [200] * 600 + [5000] * 60 + [300_000] * 6:
    os.write(fd, (letter * length + "\n").encode())
    time.sleep(0.001)
