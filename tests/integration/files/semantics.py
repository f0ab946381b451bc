"""Prints what a program can see of the file system in its working directory, beyond what shuffle tries."""

import errno
import fcntl
import mmap
import os
import signal
import socket
import sqlite3
import struct


def attempt(call, *args):
    try:
        return call(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def in_child(call, *args, uid=0, groups=()):
    if (pid := os.fork()) == 0:
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        print("  child:", attempt(call, *args), flush=True)
        os._exit(0)
    os.waitpid(pid, 0)


def make(name, data=b"", mode=0o644):
    fd = os.open(name, os.O_RDWR | os.O_CREAT, mode)
    os.write(fd, data)
    return fd


def sparse_files():
    fd = make("sparse")
    os.pwrite(fd, b"x", 1 << 33)
    print(os.lseek(fd, 0, os.SEEK_DATA), os.lseek(fd, 0, os.SEEK_HOLE), os.fstat(fd).st_blocks < 64)
    os.unlink("sparse")


def sticky_directories():
    os.mkdir("sticky", 0o1777)
    make("sticky/roots", mode=0o666)
    in_child(os.unlink, "sticky/roots", uid=1000)


def supplementary_groups():
    os.mkdir("team", 0o770)
    os.chown("team", 5, 50)
    in_child(os.mkdir, "team/in", uid=1000, groups=(40, 50))
    in_child(os.mkdir, "team/out", uid=1000, groups=(40,))


def file_capabilities():
    fd = make("capable")
    os.setxattr(fd, "security.capability", struct.pack("<5I", 0x02000000, 1 << 13, 0, 0, 0))
    print(os.getxattr(fd, "security.capability").hex())
    os.write(fd, b"x")
    print(attempt(os.getxattr, fd, "security.capability"))


def fifos_and_sockets():
    os.mkfifo("fifo")
    fd = os.open("fifo", os.O_RDWR)
    os.unlink("fifo")
    os.write(fd, b"through")
    print(os.read(fd, 9), os.fstat(fd).st_nlink)
    listener, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    listener.bind("socket")
    listener.listen()
    print(client.connect_ex("socket"))


def every_byte_in_a_name():
    name = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    make(name)
    print(name in os.listdir(b"."))


def record_locks():
    fd = make("locked", b"0123456789")
    fcntl.lockf(fd, fcntl.LOCK_EX, 5)
    in_child(fcntl.lockf, fd, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 4)
    in_child(fcntl.lockf, fd, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 5)
    holder = lambda: struct.unpack("hhqqi", fcntl.fcntl(fd, fcntl.F_GETLK, struct.pack("hhqqi", 1, 0, 0, 0, 0)))[4]
    in_child(lambda: holder() == os.getppid())
    os.close(os.dup(fd))
    in_child(fcntl.lockf, fd, fcntl.LOCK_EX | fcntl.LOCK_NB)


def a_signal_ends_a_wait_for_a_lock():
    def give_up(*_):
        raise OSError(errno.ETIME, "alarm")

    fcntl.flock(make("busy"), fcntl.LOCK_EX)
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    print(attempt(lambda: fcntl.flock(make("busy"), fcntl.LOCK_EX)))


def shared_mappings():
    fd = make("mapped", b"....")
    view = mmap.mmap(fd, 4)
    in_child(view.write, b"ab")
    os.pwrite(fd, b"d", 3)
    print(view[:], os.pread(fd, 4, 0))


def direct_io():
    view = mmap.mmap(-1, 8192)
    view.write(b"d" * 8192)
    fd = os.open("direct", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    print(os.write(fd, view), open("direct", "rb").read() == view[:])


def sqlite_in_wal_mode():
    writer, reader = sqlite3.connect("db", isolation_level=None), sqlite3.connect("db")
    print(*writer.execute("pragma journal_mode=wal"))
    writer.executescript("create table t(a); insert into t values (7)")
    print(*reader.execute("select a from t"))


def a_full_disk():
    fd = make("small/big")
    while isinstance(result := attempt(os.write, fd, bytes(65536)), int):
        pass
    print(result, os.statvfs("small").f_bavail, os.statvfs("small").f_blocks)


def nested_mounts():
    print(attempt(os.rename, "small/big", "big"), attempt(os.link, "small/big", "big"))
    print(attempt(make, "frozen/new"), attempt(os.rmdir, "frozen"))
    print(len({(status.st_dev, status.st_ino) for status in map(os.stat, ["small", "frozen"])}))


def single_file_mounts():
    with open("/single", "r+") as file:
        print(file.read(), file.write("more"), attempt(os.unlink, "/single"))


os.umask(0)
for check in list(globals().values())[list(globals()).index("sparse_files") :]:
    print(check.__name__, flush=True)
    check()
