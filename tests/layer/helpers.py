"""What the tests of interception share."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tuner.inputs.capture import captured_devices, load_capture
from tuner.layer.aliases import ALIASES, SOURCES
from tuner.model.arguments import MemoryArg, SamplerArg
from tuner.model.spans import are_distinct
from tuner.support.cache import cache_folder
from tuner.table import Entry, Table
from tuner.table.rewrite import Rewrite

PROGRAMS = Path(__file__).parent / "programs"
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt.so")
OPENCV = (sys.executable, PROGRAMS / "opencv_pipeline.py")
CAPTURE_V1 = Path(__file__).parents[1] / "released" / "capture-v1"
CAPTURE_V2 = CAPTURE_V1.with_name("capture-v2")

SCRIPT_PRELUDE = """
import os, sys, warnings
import numpy as np, pyopencl as cl
warnings.simplefilter("ignore")
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
flags = cl.mem_flags
ADD = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }"

def build(source=ADD, options=""):
    return cl.Program(context, source).build(options, cache_dir="pyopencl-cache").all_kernels()[0]

def numbers(count=64, extra_flags=0):
    return cl.Buffer(context, flags.COPY_HOST_PTR | extra_flags, hostbuf=np.arange(count, dtype=np.int32))

def show(buffer):
    values = np.empty(buffer.size // 4, np.int32)
    cl.enqueue_copy(queue, values, buffer)
    print(values.tolist(), flush=True)
"""


@dataclass(frozen=True)
class Spy:
    log: Path

    def take(self):
        """How often the driver accepted each kernel with each local size since the last call."""
        self.log.touch()
        rows = [line.split() for line in self.log.read_text().splitlines()]
        self.log.unlink()
        return Counter((name, tuple(map(int, sides)) or None) for name, *sides in rows)


def forget_programs():
    """As on a machine on which the library has never run."""
    for name in (ALIASES, SOURCES):
        shutil.rmtree(cache_folder(name))


def write_files(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def output_of(*command):
    # Without `env`, it would also inherit the driver that `import tuner` offers to this process.
    return subprocess.run(command, env=os.environ, check=True, capture_output=True, text=True).stdout


def launches_in(folder="cap", warnings=None):
    return load_capture(Path(folder), warn=([] if warnings is None else warnings).append)


def smallest_split(launch):
    """A legal size that no driver is likely to choose, for launches that leave it open."""
    return launch.baseline or tuple(2 if side % 2 == 0 else 1 for side in launch.global_size)


def as_a_rewrite(launch):
    """The launch's own source, which assumes whatever memory is distinct."""
    if not isinstance(launch.code, str):
        return None
    kinds, spans = {MemoryArg: "memory", type(None): "memory", SamplerArg: "sampler"}, launch.inputs.spans()
    return Rewrite(
        steps=(),
        global_size=launch.global_size,
        lws=smallest_split(launch),
        plain_time_ns=1,
        parameters=tuple(kinds.get(type(arg), "value") for arg in launch.inputs.args),
        source=(launch.code,),
        options=launch.options,
        distinct=tuple(place for place in spans if are_distinct([place], spans)),
    )


def write_table(choose=smallest_split, *, device=None, **fields):
    """Writes app.json for the capture in cap/ with chosen sizes: real timings could keep the default.

    A field may be a function of the launch.
    """
    table = Table()
    for launch in launches_in():
        entry = Entry(
            launch.config_id,
            choose(launch),
            kernel=launch.kernel,
            global_size=launch.global_size,
            baseline_lws=launch.baseline,
            program_keys=launch.program_keys,
            **{"local_bytes": launch.local_bytes_for(None), "safety": "vouched"}
            | {name: value(launch) if callable(value) else value for name, value in fields.items()},
        )
        table.put(device or captured_devices(Path("cap"))[0], entry)
    Path("app.json").write_bytes(table.to_json())


def last_line(result):
    return result.stderr.splitlines()[-1]
