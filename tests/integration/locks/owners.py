"""Prints what becomes of record locks when their owners wait for each other, close or exit."""

import errno
import fcntl
import os
import struct


def lock(fd, command, kind, byte=0):
    try:
        fcntl.fcntl(fd, command, struct.pack("hhqqi", kind, 0, byte, 1, 0))
    except OSError as error:
        return errno.errorcode[error.errno]
    return "locked"


def make(name, flags=os.O_RDWR):
    return os.open(name, flags | os.O_CREAT)


def is_free(name):
    fd = make(name)
    return lock(fd, fcntl.F_OFD_SETLK, fcntl.F_WRLCK) == "locked"


def deadlock():
    fd = make("deadlock")
    ready, results = os.pipe(), os.pipe()
    for mine in 0, 1:
        if os.fork() == 0:
            lock(fd, fcntl.F_SETLK, fcntl.F_WRLCK, mine)
            os.write(results[1], b".")
            os.read(ready[0], 1)
            os.write(results[1], lock(fd, fcntl.F_SETLKW, fcntl.F_WRLCK, 1 - mine).encode() + b" ")
            os._exit(0)
        os.read(results[0], 1)
    os.write(ready[1], b"..")
    os.wait()
    os.wait()
    return sorted(os.read(results[0], 100).split())


def close_of_another_descriptor():
    reader = make("closed", os.O_RDONLY)
    lock(make("closed"), fcntl.F_SETLK, fcntl.F_WRLCK)
    os.close(reader)
    return is_free("closed")


def exit_while_another_has_the_descriptor():
    fd = make("inherited", os.O_RDONLY)
    if os.fork() == 0:
        lock(fd, fcntl.F_SETLK, fcntl.F_RDLCK)
        os._exit(0)
    os.wait()
    return is_free("inherited")


for case in deadlock, close_of_another_descriptor, exit_while_another_has_the_descriptor:
    print(case.__name__, case(), flush=True)
