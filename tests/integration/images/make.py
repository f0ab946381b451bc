"""make.py RECIPE FOLDER: writes an OCI layout whose tag "1" is the image that the recipe describes."""
import gzip
import hashlib
import json
import pathlib
import random
import struct
import subprocess
import sys
import tarfile

LAYER = "application/vnd.oci.image.layer.v1.tar"
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry) for entry in [(1, 6, -1), (2, 4, 77), (4, 4, -1), (16, 4, -1), (32, 0, -1)])


def entry(name, data=b"", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    if name.endswith("/"):
        info.type, info.mode = tarfile.DIRTYPE, 0o755
    for key, value in fields.items():
        setattr(info, key, value)
    info.pax_headers = {"SCHILY.xattr." + key: value.decode(errors="surrogateescape")
                        for key, value in (xattrs or {}).items()}
    return info.tobuf(tarfile.PAX_FORMAT) + data + bytes(-len(data) % 512)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    return b"".join(entries) + bytes(1024)


def striped():
    """Every other block is zeroes, so that it needs a tree of extents with two levels."""
    noise = random.Random(1)
    return b"".join(noise.randbytes(4096) + bytes(4096) for _ in range(1500)) + b"end"


def rich():
    first = tar(
        entry("./", mode=0o751),
        entry("home/", uid=100000, gid=70000, mode=0o2750, xattrs={"user.old": b"1"}),
        entry("home/gone", b"gone"),
        entry("opaque/old", b"old"),
        entry("replaced/old", b"old"),
        entry("ping", b"ping", {"security.capability": NET_RAW, "com.apple.x": b"x", "user.long": b"v" * 1000},
              mode=0o4755, mtime=5000000000),
        entry("acl", b"acl", {"system.posix_acl_access": ACL}),
        entry("one", b"linked"),
        hard_link("two", "one"),
        entry("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("wide", type=tarfile.BLKTYPE, devmajor=259, devminor=70000),
        entry("fifo", type=tarfile.FIFOTYPE),
        entry("cafe\u0301-\udcff", b"name"),
        symlink("long", "x" * 200),
        symlink("out", "../../../../real"),
        entry("striped", striped()),
        *(entry(f"many/{'n' * 100}{i}") for i in range(9000)))
    second = tar(
        entry("home/.wh.gone"),
        entry("opaque/new", b"new"),
        entry("opaque/.wh..wh..opq"),
        entry("replaced", b"file"),
        hard_link("three", "two"),
        entry(".wh.one"),
        entry("out/through", b"through"))
    return [(first, "gzip"), (second, "zstd"), (tar(entry("../../above", b"above")), "")]


def main(recipe, folder):
    blobs = folder / "blobs/sha256"
    blobs.mkdir(parents=True)

    def add(data, media_type):
        digits = hashlib.sha256(data).hexdigest()
        (blobs / digits).write_bytes(data)
        return {"mediaType": media_type, "digest": "sha256:" + digits, "size": len(data)}

    def add_layer(data, compression):
        if compression == "zstd":
            data = subprocess.run(["zstd", "-c"], input=data, stdout=subprocess.PIPE, check=True).stdout
        elif compression == "gzip":
            data = gzip.compress(data, 1)
        return add(data[:len(data) // 2] if recipe == "cut-gzip" else data,
                   LAYER + ("+" + compression if compression else ""))

    plain = tar(entry("file", random.randbytes(100000)))
    layers = rich() if recipe == "rich" else [({
        "cut-tar": plain[:50000],
        "huge": entry("huge", size=1 << 40),
        "link-out": tar(hard_link("shadow", "../../../etc/shadow")),
        "loop": tar(symlink("a", "a"), entry("a/b")),
        "no-tar": b"no archive" * 1000,
    }.get(recipe, plain), "gzip")]
    config = {
        "architecture": "arm64" if recipe == "arm" else "amd64",
        "os": "linux",
        "config": {"Env": ["A=b"], "User": "app:staff", "WorkingDir": "/srv", "Cmd": None},
        "rootfs": {"type": "layers", "diff_ids": [
            "sha256:" + hashlib.sha256(b"" if recipe == "other-digest" else data).hexdigest() for data, _ in layers]},
    }
    manifest = add(json.dumps({
        "schemaVersion": 2,
        "config": add(json.dumps(config).encode(), "application/vnd.oci.image.config.v1+json"),
        "layers": [add_layer(*layer) for layer in layers],
    }).encode(), "application/vnd.oci.image.manifest.v1+json")
    manifest["annotations"] = {"org.opencontainers.image.ref.name": "1"}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    if recipe == "rich":
        (folder / "striped").write_bytes(striped())


if __name__ == "__main__":
    main(sys.argv[1], pathlib.Path(sys.argv[2]))
