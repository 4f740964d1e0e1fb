"""The time that the interception library adds to an enqueue, with 10,000 entries in its table.

A layer below it drops the launches, so the driver's noise does not hide the difference.
Needs a loader with layers. The device is the first of the first platform; OCL_ICD_VENDORS picks that.
"""

import os
import tempfile
from pathlib import Path
from statistics import median

import typer
from msgspec.structs import replace

from benchmarks.intercepted import LWSTUNE, compile_c, compile_layer, device_of_capture, run
from benchmarks.results import save_result
from tuner.inputs.capture import load_capture
from tuner.layer.local import system_library
from tuner.model.device import Device
from tuner.model.grid_formula import GridFormula
from tuner.table import Entry, Table
from tuner.table.rewrite import Rewrite

SIZES, LAUNCHES, ROUNDS = 100, 500_000, 5
TIME_NS, BASELINE_TIME_NS = 50_000, 60_000
"""An entry with times is monitored, which is part of the cost."""
PARAMETERS = "global int *a, global int *b, global int *c, int d, int e, int f, int g, int h"


def write_table(path: Path, capture: Path, device: Device, height: int) -> None:
    """An entry for each captured kernel at every width. At another height than the program's, all miss."""
    table = Table()
    for launch in load_capture(capture, warn=print):
        for width in range(16, 16 * SIZES + 1, 16):
            name = f"{launch.kernel}_{width}"
            table.put(
                device.id,
                Entry(
                    name,
                    (8, 4),
                    launch.kernel,
                    (width, height),
                    program_keys=launch.program_keys,
                    safety="proved",
                    time_ns=TIME_NS,
                    baseline_time_ns=BASELINE_TIME_NS,
                ),
            )
    assert len(table) == 10_000
    path.write_bytes(table.to_json())


def write_rewriting_table(path: Path, capture: Path, device: Device) -> None:
    """Each kernel at the program's one size, with a rewrite that assumes 3 buffers and 4 integers."""
    table = Table()
    for launch in load_capture(capture, warn=print):
        rewrite = Rewrite(
            steps=(),
            global_size=(16, 4),
            lws=(8, 4),
            plain_time_ns=1,
            parameters=("memory",) * 3 + ("int32",) * 5,
            source=(f"kernel void {launch.kernel}({PARAMETERS}) {{}}",),
            scalars={place: f"{place:02x}000000" for place in range(3, 7)},
            distinct=(0, 1, 2),
            zero_offset=True,
        )
        entry = Entry(
            launch.kernel,
            (8, 4),
            launch.kernel,
            (16, 16),
            program_keys=launch.program_keys,
            driver_version=device.driver_version,
            rewrite=rewrite,
            time_ns=TIME_NS,
            baseline_time_ns=BASELINE_TIME_NS,
            safety="proved",
        )
        table.put(device.id, entry)
    path.write_bytes(table.to_json())


def write_general_table(path: Path, rewriting: Path) -> None:
    """The same entries, each with one rewrite that serves all of the program's sizes."""
    table = Table.load(rewriting)
    for device, entry in list(table):
        assert entry.rewrite
        general = replace(
            entry.rewrite,
            source=(f"kernel void {entry.kernel}({PARAMETERS}, uint4 extents) {{}}",),
            scalars={},
            formula=GridFormula((0, 1), (1, 4), (1, 1)),
            shapes=((16, 16), (16 * SIZES, 16)),
        )
        table.put(device, replace(entry, rewrite=general))
    path.write_bytes(table.to_json())


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        program = compile_c("enqueue_loop", scratch, "-lOpenCL")
        environment = {**os.environ, "OPENCL_LAYERS": str(compile_layer("sink", scratch))}
        environment.pop("OCL_ICD_FILENAMES", None)
        run(environment, *LWSTUNE, "capture", "-o", scratch / "cap", "--", program, 1, 99, 0)
        device = device_of_capture(scratch / "cap")
        write_table(scratch / "hit.json", scratch / "cap", device, 16)
        write_table(scratch / "miss.json", scratch / "cap", device, 32)
        write_rewriting_table(scratch / "rewrite.json", scratch / "cap", device)
        write_general_table(scratch / "general.json", scratch / "rewrite.json")

        def measure(table: str, arguments: int, *flags: object) -> dict[str, float]:
            command = (program, 1 if table == "rewrite" else SIZES, LAUNCHES, arguments)
            counts = f"{LAUNCHES + 1} hits, 0 misses" if table != "miss" else f"0 hits, {LAUNCHES + 1} misses"
            added_ns = []
            for _ in range(ROUNDS):
                plain = run(environment, *command)
                tuned = run(
                    environment, *LWSTUNE, "run", "--table", scratch / f"{table}.json", *flags, *command
                )
                assert tuned.stderr.splitlines()[-1] == counts, tuned.stderr
                assert ("of the hits ran" in tuned.stderr) == (table in ("rewrite", "general")), tuned.stderr
                added_ns.append(float(tuned.stdout) - float(plain.stdout))
            return {
                "added_ns": round(median(added_ns)),
                "worst_round_ns": round(max(added_ns)),
            }

        figures = {
            "hit": measure("hit", 0),
            "miss": measure("miss", 0),
            "hit and 8 clSetKernelArg": measure("hit", 8),
            "hit, as a stand-in": measure("hit", 0, "--stand-in", system_library()),
            "rewritten hit": measure("rewrite", 0),
            "rewritten hit and 8 clSetKernelArg, of which 4 change": measure("rewrite", 8),
            "general rewrite, at 100 sizes": measure("general", 0),
        }
    for case, figure in figures.items():
        print(f"{case}: {figure}")
    save_result(folder, "layer-overhead", device, figures)


if __name__ == "__main__":
    typer.run(main)
