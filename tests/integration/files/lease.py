"""Holds a lease on a file until it is killed, so that whoever opens the file for writing blocks."""

import fcntl
import signal
import sys

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open(sys.argv[1]) as file:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    print("held", flush=True)
    signal.sigwait([signal.SIGIO])
    print("wanted", flush=True)
    signal.pause()
