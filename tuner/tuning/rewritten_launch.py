"""A launch at its best plain size, with rewrites of its kernel as further variants."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tuner.clsource.rewriting import Givens, Parts, Recipe, Writer
from tuner.model.arguments import ScalarArg
from tuner.model.launch import Launch, Variant
from tuner.model.sizes import Size, divides, round_up
from tuner.model.spans import are_distinct
from tuner.model.tolerance import EXACT, Tolerance
from tuner.model.trial import Candidate
from tuner.table import rewrite as stored
from tuner.table.rewrite import Rewrite


def settled_at(launch: Launch, plain: Candidate) -> Launch:
    """With that candidate as its only variant and its baseline, whose very bytes a rewrite must give."""
    is_exact = not launch.tolerance.is_stated
    return replace(
        launch,
        options=launch.options_for(plain),
        variants=(Variant(launch.global_size_for(plain)),),
        baseline=plain.lws,
        local_macros=(),
        choices=None,
        check_signature=False,
        tolerance=EXACT if is_exact else Tolerance(*launch.tolerance_in_force.bounds),
        answer={} if is_exact else launch.answer,
        check=None if is_exact else launch.check,
    )


def with_stored(settled: Launch, rewrite: Rewrite) -> Launch:
    """The rewrite is variant 1."""
    return replace(
        settled,
        variants=(*settled.variants, Variant(rewrite.global_size)),
        rewritten_code=lambda _: rewrite.code,
    )


class RewrittenLaunch:
    """Variant 0 is the original. The others are added as the search comes to them."""

    def __init__(self, settled: Launch, parts: Parts) -> None:
        self.writer = Writer(parts, _givens(settled, parts))
        self._variants, self._guarded = list(settled.variants), set[int]()
        self.recipes: dict[int, Recipe] = {}
        self._source: Callable[[Recipe, Size | None], str] = cache(
            lambda recipe, lws: "".join(self.writer.source(recipe, lws))
        )
        self.launch = replace(
            settled, variants=self._variants, rewritten_code=self._code_for, guarded_variants=self._guarded
        )

    def add(self, recipe: Recipe) -> int:
        variant, layout = len(self._variants), recipe.layout
        self._variants.append(
            Variant(layout.grid(self.writer.givens.extents)) if layout else self._variants[0]
        )
        self._guarded.update([variant] * bool(layout))
        self.recipes[variant] = recipe
        return variant

    def as_stored(self, winner: Candidate, plain_time_ns: float) -> Rewrite:
        writer, recipe, launch = self.writer, self.recipes[winner.variant], self.launch
        kinds = {"buffer": stored.MEMORY, "image": stored.MEMORY, "sampler": stored.SAMPLER}
        kinds["local memory"] = stored.LOCAL_MEMORY
        global_size, tolerance = launch.global_size_for(winner), launch.tolerance
        return Rewrite(
            steps=writer.steps(recipe),
            global_size=round_up(global_size, winner.lws) if launch.pads(winner.variant) else global_size,
            lws=winner.lws,
            plain_time_ns=plain_time_ns,
            parameters=tuple(
                kinds.get(each.kind)
                or (each.element[0] if each.element and each.element[1] == 1 else stored.OTHER_VALUE)
                for each in writer.parts.parameters
            ),
            source=writer.source(recipe, winner.lws),
            options=writer.parts.options,
            scalars={place: data.hex() for place, data in sorted(writer.folded(recipe).items())},
            tolerance=None if tolerance.is_exact else tolerance.bounds,
            distinct=tuple(sorted(writer.restricted(recipe))),
            zero_offset=recipe.layout is not None and not writer.givens.has_offset,
            wbsm=winner.batch_modifier,
        )

    def _code_for(self, candidate: Candidate) -> str:
        recipe = self.recipes[candidate.variant]
        return self._source(recipe, candidate.lws if recipe.knows_size else None)


def _givens(launch: Launch, parts: Parts) -> Givens:
    """Floats are left as arguments: a compiler may round arithmetic on constants otherwise."""
    all_inputs = (launch.inputs, *launch.more_inputs)
    scalars = {
        place: arg.data
        for place, (parameter, arg) in enumerate(zip(parts.parameters, launch.inputs.args, strict=True))
        if isinstance(arg, ScalarArg) and parameter.is_integer and parameter.element
        if len(arg.data) == parameter.size and launch.is_constant(place)
    }
    all_spans = [inputs.spans() for inputs in all_inputs]
    distinct = (place for place in all_spans[0] if all(are_distinct([place], spans) for spans in all_spans))
    extents = launch.global_size
    is_padded = launch.pad and launch.baseline and not divides(launch.baseline, extents)
    if is_padded and not parts.built_ins.isdisjoint(("get_global_size", "get_global_linear_id")):
        extents = round_up(extents, launch.baseline)
    return Givens(extents, scalars, frozenset(distinct), any(inputs.global_offset for inputs in all_inputs))
