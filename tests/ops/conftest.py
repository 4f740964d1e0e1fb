import pytest

from tuner.heuristics import Proposal
from tuner.ops import choices, dispatch


@pytest.fixture(scope="module")
def fixed_size(queue):
    """One local size for all shapes: PoCL compiles again for each, and this one pads every axis."""
    decisions = dispatch.dispatcher_for(queue)._decisions
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choices, "propose", lambda *_: [Proposal((4, 3, 2), "fixed", "reasoned")])
        decisions.clear()
        yield
    decisions.clear()
