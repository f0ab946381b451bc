"""database.py sqlite|lmdb PATH WHO ROWS [hold]: commits rows, and prints how many there are in all.

With hold, it then keeps the database open until the file "done" appears beside it.

With no arguments, it runs each line of its input as those of a new process, which spares a guest
the start of another interpreter.
"""

import ctypes
import os
import sqlite3
import sys
import time


def sqlite(path, keys):
    db = sqlite3.connect(path, timeout=60, isolation_level=None)
    db.execute("pragma journal_mode=wal")
    db.execute("create table if not exists t(key)")
    for key in keys:
        db.execute("insert into t values(?)", (key,))
    return db, db.execute("select count(*) from t").fetchone()[0]


def lmdb(path, keys):
    library = ctypes.CDLL("liblmdb.so.0")
    env, txn, dbi = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()
    stat = (ctypes.c_size_t * 5)()
    no_subdir, write_map = 0x4000, 0x80000

    class Value(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("data", ctypes.c_char_p)]

    def call(name, *arguments):
        code = getattr(library, "mdb_" + name)(*arguments)
        if code:
            sys.exit(f"{name}: {os.strerror(code)}")

    call("env_create", ctypes.byref(env))
    call("env_open", env, path.encode(), no_subdir | write_map, 0o644)
    for key in keys:
        value = ctypes.byref(Value(len(key), key.encode()))
        call("txn_begin", env, None, 0, ctypes.byref(txn))
        call("dbi_open", txn, None, 0, ctypes.byref(dbi))
        call("put", txn, dbi, value, value, 0)
        call("txn_commit", txn)
    call("env_stat", env, stat)
    return env, stat[4]


def commit(kind, path, who, rows, hold=None):
    database, count = {"sqlite": sqlite, "lmdb": lmdb}[kind](path, [f"{who}{i}" for i in range(int(rows))])
    print("rows", count, flush=True)
    while hold and not os.path.exists(os.path.join(os.path.dirname(path), "done")):
        time.sleep(0.05)


if sys.argv[1:]:
    commit(*sys.argv[1:])
else:
    for line in sys.stdin:
        if os.fork() == 0:
            sys.exit(commit(*line.split()))
