"""A launch at its best plain config, as the starting point of rewrites."""

from dataclasses import replace

from tuner.clsource.rewriting import KernelSource, KnownValues, Parts
from tuner.measure.task import MeasureTask, StoredRewrite
from tuner.model.arguments import ScalarArg
from tuner.model.config import Config
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides, round_up
from tuner.model.spans import are_distinct
from tuner.model.tolerance import EXACT, Tolerance
from tuner.table.rewrite import Rewrite


def settled_at(task: MeasureTask, plain: Config) -> MeasureTask:
    """With that config as its only variant and its baseline, whose very bytes a rewrite must give."""
    launch = task.launch
    is_exact = not launch.tolerance.is_stated
    settled = replace(
        launch,
        options=launch.options_for(plain),
        global_size=launch.global_size_for(plain),
        variants={},
        baseline=plain.lws,
        local_macros=(),
        choices=None,
        check_signature=False,
        tolerance=EXACT if is_exact else Tolerance(*launch.tolerance_in_force.bounds),
        answer={} if is_exact else launch.answer,
        has_check=launch.has_check and not is_exact,
    )
    return replace(task, launch=settled, check=None if is_exact else task.check)


def config_of(rewrite: Rewrite, global_size: Size) -> Config:
    """For a launch of that size, which it must serve."""
    stored = StoredRewrite(rewrite.code, rewrite.enqueued_size(global_size), rewrite.formula is not None)
    return Config(rewrite.lws, transforms=(stored,), batch_modifier=rewrite.wbsm)


def kernel_source(
    launch: Launch, parts: Parts, unfolded: frozenset[int | None] = frozenset(), *, hides_ids: bool = False
) -> KernelSource:
    """Floats stay arguments, like the integers in `unfolded`: arithmetic on constants may round otherwise."""
    all_inputs = (launch.inputs, *launch.more_inputs)
    scalars = {
        place: arg.data
        for place, (parameter, arg) in enumerate(zip(parts.parameters, launch.inputs.args, strict=True))
        if isinstance(arg, ScalarArg) and parameter.is_integer and parameter.element
        if len(arg.data) == parameter.size and launch.is_constant(place) and place not in unfolded
    }
    all_spans = [inputs.spans() for inputs in all_inputs]
    distinct = (place for place in all_spans[0] if all(are_distinct([place], spans) for spans in all_spans))
    extents = launch.global_size
    is_padded = launch.pad and launch.baseline and not divides(launch.baseline, extents)
    reads_size = not parts.built_ins.isdisjoint(("get_global_size", "get_global_linear_id"))
    if is_padded and (reads_size or parts.needs_its_group):
        extents = round_up(extents, launch.baseline)
    has_offset = any(inputs.global_offset for inputs in all_inputs)
    return KernelSource(parts, KnownValues(extents, scalars, frozenset(distinct), has_offset, hides_ids))
