"""Scores the heuristics against an exhaustive search on the device at hand."""

from dataclasses import dataclass, replace

from tuner.measure.landscape import Landscape, record_landscape
from tuner.measure.worker import Worker
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.model.target import Target
from tuner.search.space import SafetyFilter
from tuner.tuning.plain_space import bare_space
from tuner.tuning.safety import SizeSafety
from tuner.tuning.suggesting import proposals_within, subject_of


@dataclass(frozen=True)
class Score:
    """A score is the best size's median time over the given size's; None if that size did not run."""

    config_id: str
    rule: str
    lws: Size | None
    score: float | None
    default_score: float | None
    best_lws: Size | None
    sizes: int


def score_heuristics(
    worker: Worker, launch: Launch, target: Target, timeout_s: float | None = None
) -> tuple[Score, Landscape]:
    safety = SizeSafety.on(worker, launch)
    with worker.evaluator(safety.task(timeout_s=timeout_s)) as evaluator:
        # No size is stored, so unsafe ones are scored too.
        grid = replace(bare_space(safety, evaluator), safety=SafetyFilter()).narrowed(
            evaluator.setup.grid, launch.macros
        )
        subject = subject_of(safety, launch.macros, grid, target)
        proposal = proposals_within(grid, subject, target)[0]
        wanted = (proposal.lws, None if grid.default_allowed else evaluator.setup.baseline.lws)
        also = tuple(lws for lws in wanted if launch.allows(launch.at(lws)))
        landscape = record_landscape(evaluator, launch, worker.device, grid, also)
    scores = {lws: landscape.score(lws) for lws in landscape.points}
    best = max(scores, key=scores.__getitem__)
    return Score(
        launch.config_id,
        proposal.rule,
        proposal.lws,
        scores.get(proposal.lws),
        scores.get(None),
        best,
        len(scores),
    ), replace(landscape, pattern=subject.pattern)
