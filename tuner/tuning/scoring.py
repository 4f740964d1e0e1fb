"""Scores the heuristics against an exhaustive search on the device at hand."""

from dataclasses import dataclass, replace

from tuner.measure.client import Worker
from tuner.measure.landscape import Landscape
from tuner.measure.record import record_landscape
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.model.target import Target
from tuner.model.trial import Candidate
from tuner.tuning.grids import within_restrictions
from tuner.tuning.pipeline import clear, request_for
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
    clearance = clear(worker, launch)
    with worker.timer(request_for(clearance, timeout_s=timeout_s)) as timer:
        grid = within_restrictions(launch, timer.setup.grid, 0)
        subject = subject_of(clearance, 0, grid, target)
        proposal = proposals_within(grid, subject, target)[0]
        wanted = (proposal.lws, None if grid.default_allowed else timer.setup.baseline.lws)
        also = tuple(lws for lws in wanted if launch.allows(Candidate(lws)))
        landscape = record_landscape(timer, launch, worker.device, grid, also)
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
