"""counter.py DATABASE COUNT: adds one to a number in SQLite, COUNT times."""

import sqlite3
import sys
import time

database = sqlite3.connect(sys.argv[1], timeout=300, isolation_level=None)
database.executescript("pragma synchronous=off; create table if not exists t(n)")
for _ in range(int(sys.argv[2])):
    database.executescript("begin immediate; insert into t select count(*) from t; commit")
    time.sleep(0.01)
print(*database.execute("select count(*), count(distinct n) from t").fetchone())
