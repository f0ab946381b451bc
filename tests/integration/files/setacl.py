"""setacl.py access|default PATH UID BITS: gives a user those permissions, and leaves the rest at 755."""

import os
import struct
import sys

OWNER, USER, GROUP, MASK, OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
kind, path, uid, bits = sys.argv[1:]
entries = [(OWNER, 7, 0), (USER, int(bits), int(uid)), (GROUP, 5, 0), (MASK, 5 | int(bits), 0), (OTHER, 5, 0)]
value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
os.setxattr(path, f"system.posix_acl_{kind}", value)
