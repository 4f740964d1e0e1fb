"""What `run --learn` costs and gains on a frame loop with a large pool, set against `optimize`."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

from benchmarks.intercepted import LWSTUNE, compile_c, run
from benchmarks.results import save_result
from tuner.measure.worker import Worker

_FRAMES_PER_SHAPE, _SHAPES = 100, 4
_ROUND = _FRAMES_PER_SHAPE * _SHAPES


def frame_ms(frames: NDArray[np.float64]) -> float:
    """The mean over the resolutions of each one's median."""
    return float(np.mean([np.median(frames[frames[:, 0] == width, 1]) for width in set(frames[:, 0])]) / 1e6)


def main(folder: Path, frames: int = 20_000, pool_mib: int = 1024, hour_of_frames: int = 216_000) -> None:
    """The last run learns again, for an hour's frames at 60 a second, to see whether memory grows."""
    environment = {key: value for key, value in os.environ.items() if key != "OCL_ICD_FILENAMES"}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        program, times = compile_c("frame_loop", scratch, "-lOpenCL"), scratch / "times"

        def loop(count: int, *before: str | Path) -> tuple[NDArray[np.float64], str, str]:
            words = (str(count), str(pool_mib), str(_FRAMES_PER_SHAPE))
            result = run(environment, *before, program, *words, times)
            return np.loadtxt(times), result.stdout, result.stderr

        def applying(table: str, *flags: str) -> tuple[str | Path, ...]:
            return (*LWSTUNE, "run", *flags, "--table", scratch / table, "--")

        plain = loop(2 * _ROUND)[0]
        loop(_ROUND, *LWSTUNE, "optimize", "--table", scratch / "optimized.json", "--")
        optimized, digest, _ = loop(frames, *applying("optimized.json"))
        learning, learned_digest, said = loop(frames, *applying("learned.json", "--learn"))
        resident_mib = loop(hour_of_frames, *applying("learned.json", "--learn"))[0][:, 2] / 1024
    before, best, last = map(frame_ms, (plain, optimized, learning[-2 * _ROUND :]))
    figures = {
        "frames": frames,
        "frame_ms": {"plain": round(before, 3), "optimized": round(best, 3), "learned": round(last, 3)},
        "share_of_the_saving": round((before - last) / (before - best), 3),
        "same_bytes": digest == learned_digest,
        "longest_frame_ms": round(float(learning[1:, 1].max()) / 1e6, 1),
        "longest_plain_frame_ms": round(float(plain[1:, 1].max()) / 1e6, 1),
        "pauses": next(line for line in said.splitlines() if line.startswith("Pauses took")),
        "plain_mib": round(plain[:, 2].max() / 1024),
        "learning_mib": round(learning[:, 2].max() / 1024),
        "mib_by_tenth_of_an_hour": [round(part.max()) for part in np.array_split(resident_mib, 10)],
    }
    print(said, json.dumps(figures, indent=2), sep="")
    with Worker() as worker:
        save_result(folder, "learning", worker.device, figures)


if __name__ == "__main__":
    typer.run(main)
