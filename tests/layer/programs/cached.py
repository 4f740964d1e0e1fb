"""Adds STEP to some numbers, with a cache of binaries of the kind that its argument names.

Like most such caches, none notices that step.h was edited. It appends its result to results.txt.
"""

import base64
import gzip
import json
import os
import pickle
import sqlite3
import sys
import tempfile
import warnings
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pyopencl as cl

SOURCE = '#include "step.h"\nkernel void %s(global int *x) { x[get_global_id(0)] += STEP; }'
STORE = Path("store")


def in_file(name, build):
    """It is found by listing its folder, and replaced in one step."""
    if not any(STORE.glob(f"{name}.*")):
        handle, path = tempfile.mkstemp(dir=STORE)
        os.write(handle, build())
        os.close(handle)
        Path(path).rename(STORE / f"{name}.bin")
    return (STORE / f"{name}.bin").read_bytes()


def in_database(name, build):
    with closing(sqlite3.connect(STORE / "kernels.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE IF NOT EXISTS kernels (name, binary)")
        query = "SELECT binary FROM kernels WHERE name = ?", [name]
        if not database.execute(*query).fetchone():
            database.execute("INSERT INTO kernels VALUES (?, ?)", [name, pickle.dumps(build())])
        return pickle.loads(database.execute(*query).fetchone()[0])


def with_index(name, build):
    """It trusts its index."""
    index = STORE / "index.json"
    known = json.loads(index.read_text()) if index.exists() else {}
    if name not in known:
        known[name] = f"blobs/blob{len(known)}"
        (STORE / "blobs").mkdir(exist_ok=True)
        (STORE / known[name]).write_bytes(build())
        index.write_text(json.dumps(known))
    return (STORE / known[name]).read_bytes()


def packed(pack, unpack, reads_more):
    def load(name, build):
        file = STORE / name
        if not file.exists():
            file.write_bytes(pack(build()))
        binary = unpack(file.read_bytes())
        if reads_more:
            Path("input.txt").read_text()
        return binary

    return load


def scramble(data):
    return zlib.compress(data)[::-1]


CACHES = {
    "files": in_file,
    "database": in_database,
    "index": with_index,
    "gzip": packed(gzip.compress, gzip.decompress, True),
    "base64": packed(
        lambda data: base64.b64encode(b"v" + data), lambda text: base64.b64decode(text)[1:], True
    ),
    "scrambled": packed(scramble, lambda data: zlib.decompress(data[::-1]), False),
}


def compiled(name):
    if "shipped" in sys.argv:
        sys.exit("the kernels are missing")
    if "linked" in sys.argv:
        part = cl.Program(context, SOURCE % name).compile(["-I", str(Path.cwd())])
        return cl.link_program(context, [part]).binaries[0]
    with tempfile.TemporaryDirectory() as empty:
        # On Intel's runtime PyOpenCL then adds a variable with a random name.
        return cl.Program(context, SOURCE % name).build(["-I", str(Path.cwd())], cache_dir=empty).binaries[0]


warnings.simplefilter("ignore")
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
values = np.full(64, int(Path("input.txt").read_text()), np.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
STORE.mkdir(exist_ok=True)
with Path("results.txt").open("a") as results:
    for name in ("second", "first") if "backwards" in sys.argv else ("first", "second"):
        binary = CACHES[sys.argv[1]](name, lambda name=name: compiled(name))
        cl.Program(context, context.devices, [binary]).build().all_kernels()[0](queue, (64,), None, buffer)
        cl.enqueue_copy(queue, values, buffer)
        print(values[0], file=results, flush=True)
        print(values[0], flush=True)
