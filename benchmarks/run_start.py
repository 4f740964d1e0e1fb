"""What `lwstune run` adds to a program's wall time, before it starts and after it ends, with a warm cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

from benchmarks.results import save_result
from tuner.devices.local import select_device
from tuner.layer.aliases import ALIASES
from tuner.model.device import DeviceId
from tuner.support.cache import cache_folder
from tuner.table import Entry, Table
from tuner.table.rewrite import Rewrite

_CASES = {"small": (2, 0), "large_table": (500, 0), "full_cache": (2, 20_000)}
"""The entries of the table, and the aliases in the cache."""


def table_of(device: DeviceId, count: int) -> Table:
    """Each entry has a rewrite with 60 lines of its own."""
    table = Table()
    for number in range(count):
        body = "".join(f"    x[i + {line}] = x[i + {line}] * {number}.0f + 1.0f;\n" for line in range(58))
        rewrite = Rewrite(
            steps=("guarded", "4 adjacent items along x"),
            global_size=(256,),
            lws=(16,),
            plain_time_ns=2000,
            parameters=("memory", "int32"),
            source=(f"kernel void k{number}(global float *x, int i) {{\n{body}}}\n",),
            scalars={1: "00040000"},
        )
        entry = Entry(
            f"k{number}_1024",
            (64,),
            kernel=f"k{number}",
            global_size=(1024,),
            program_keys=(f"{2 * number:016x}", f"{2 * number + 1:016x}"),
            safety="proved",
            rewrite=rewrite,
        )
        table.put(device, entry)
    return table


def least_times_ms(command: list[str], runs: int) -> dict[str, int]:
    """The first run fills the caches, and is not counted."""
    walls_s, processors_s = [], []
    for _ in range(runs + 1):
        began_s = time.perf_counter()
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        walls_s.append(time.perf_counter() - began_s)
        processors_s.append(usage.ru_utime + usage.ru_stime)
    return {"wall_ms": round(1e3 * min(walls_s[1:])), "processor_ms": round(1e3 * min(processors_s[1:]))}


def main(folder: Path, runs: int = 30) -> None:
    device = select_device(os.environ.get("LWSTUNE_DEVICE")).device
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, and a checkout may be told to write none.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode", "XDG_CACHE_HOME": f"{scratch}/cache"}
        table, aliases = Path(scratch, "table.json"), cache_folder(ALIASES)
        figures = {"python_alone": least_times_ms([sys.executable, "-c", ""], runs)}
        for name, (entry_count, alias_count) in _CASES.items():
            table.write_bytes(table_of(device.id, entry_count).to_json())
            for number in range(alias_count):
                (aliases / f"{2 * number + 1:016x}").write_text(f"{2 * number:016x}")
            command = [sys.executable, "-m", "tuner", "run", "--table", str(table), "--", "true"]
            figures[name] = least_times_ms(command, runs)
    print(figures)
    save_result(folder, "run-start", device, figures)


if __name__ == "__main__":
    typer.run(main)
