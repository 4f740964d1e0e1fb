"""Counts the kernels of a project for which the file that `lwstune init` writes can be tuned as it is.

python -m benchmarks.init_corpus ggml path/to/kernels --options=-cl-std=CL3.0 --out results
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.results import save_result
from tuner.cli.kernels import init
from tuner.clsource import expand, read_kernels, read_source
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure.worker import Worker
from tuner.model.launch import Unit
from tuner.search import Effort
from tuner.support.errors import TunerError
from tuner.tuning.pipeline import Job, tune_launch
from tuner.tuning.safety import driver_macros

_FILL_IN = re.compile(r"^# (Fill in .*(?:\n# (?!Fill in).*)*)", re.MULTILINE)


def kernels_in(folder: Path, options: str, worker: Worker) -> list[tuple[Path, str]]:
    found = []
    for path in sorted(folder.rglob("*.cl")):
        code = expand(read_source(path), options, [path.parent]).code
        found += [(path, name) for name in read_kernels([Unit(code, options)], driver_macros(worker))]
    return found


def why_it_fails(launch_file: Path, device: str | None, budget_s: float) -> str | None:
    """None if its baseline builds, stays inside its buffers and changes one of them."""
    with Worker(device) as worker:
        (launch,) = LaunchSource(Selection(str(launch_file)), print).launches(None)
        entry = tune_launch(worker, Job(launch, Effort("rapid", budget_s=budget_s)), lambda _: None).entry
    return " ".join(entry.notes) if entry.kept in ("unverifiable", "wrong") else None


def try_kernel(path: Path, kernel: str, args: argparse.Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        launch_file = Path(folder, "launch.toml")
        try:
            init(path, launch_file, kernel, args.options, args.device)
            failure = why_it_fails(launch_file, args.device, args.budget)
        except TunerError as error:
            failure = str(error).splitlines()[0].replace(str(path), path.name).replace(f"{folder}/", "")
        text = launch_file.read_text() if launch_file.exists() else ""
    asked = [each.replace("\n#", "") for each in _FILL_IN.findall(text)]
    outcome = "runs" if failure is None else "asks" if asked else "fails"
    return {"file": path.name, "kernel": kernel, "outcome": outcome, "failure": failure, "asked": asked}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the project, for the file of results")
    parser.add_argument("folder", type=Path, help="searched for .cl files")
    parser.add_argument("--options", default="", help="the build options to give to init")
    parser.add_argument("--sample", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each kernel")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    with Worker(args.device) as worker:
        device, kernels = worker.device, kernels_in(args.folder, args.options, worker)
    rows = []
    for path, kernel in sorted(random.Random(args.seed).sample(kernels, min(args.sample, len(kernels)))):
        rows.append(try_kernel(path, kernel, args))
        print(*rows[-1].values(), flush=True)
    counts = Counter(row["outcome"] for row in rows)
    print(f"Of {len(kernels)} kernels, {len(rows)} were tried: {dict(counts)}")
    figures = {"kernels": len(kernels), "seed": args.seed, "counts": counts, "tried": rows}
    save_result(args.out, f"init-{args.name}", device, figures)


if __name__ == "__main__":
    main()
