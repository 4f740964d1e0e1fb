"""Works out whether the macros, the size, the two together or a batch modifier made a candidate wrong."""

from collections import Counter
from collections.abc import Callable

from tuner.model.sizes import Size, format_size
from tuner.model.trial import Candidate, Failure
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.explorer import Explorer
from tuner.search.problem import Problem
from tuner.search.space import overhangs

Check = Callable[[Candidate], Failure | None]

_STRIKES = 2
"""A variant may be wrong at one size because it was made for another, so it takes two to rule it out."""


class Blame:
    def __init__(self, problem: Problem, samples: CorrectedSamples, explorer: Explorer) -> None:
        self._problem, self._samples, self._explorer = problem, samples, explorer
        self.size_dependence: str | None = None
        """The evidence, once the baseline's own variant has been wrong in whole groups."""
        self.saw_wrong_size = False
        self.rulings = 0
        """How often more than one candidate was ruled out at a stroke."""
        self._right: set[tuple[Check, Candidate]] = set()
        self._strikes: Counter[int] = Counter()
        self._wrong_variants: dict[int, str] = {}
        self._pinned_variants: set[int] = set()
        self._wrong_points: dict[Candidate, str] = {}
        self._wrong_sizes: dict[Size | None, str] = {}
        self._overhang: str | None = None
        self._wrong_modifier: str | None = None
        self._gained_nothing: Candidate | None = None

    @property
    def wrong_variants(self) -> int:
        return len(self._wrong_variants)

    @property
    def allows_modifiers(self) -> bool:
        if not self._problem.batch_unit or self._wrong_modifier:
            return False
        if (leader := self._gained_nothing) is None:
            return True
        # Once that leader is out, others may need a modifier.
        is_out = leader in self._samples.failures or not self.is_eligible(leader)
        return is_out and leader != self._problem.baseline

    def pass_over_modifiers(self, fastest: Candidate) -> None:
        """Its own gained nothing. To go on testing slower ones would only find a gain by chance."""
        self._gained_nothing = fastest.unmodified

    def is_eligible(self, candidate: Candidate) -> bool:
        problem = self._problem
        if candidate == problem.baseline or candidate.variant in self._wrong_variants:
            return False
        if candidate.batch_modifier and (
            not self.allows_modifiers or candidate.unmodified in self._samples.failures
        ):
            return False
        is_pinned = self.size_dependence or candidate.variant in self._pinned_variants
        if (is_pinned and candidate.lws != problem.baseline.lws) or candidate.lws in self._wrong_sizes:
            return False
        return not (self._overhang and overhangs(candidate, problem))

    def try_out(self, candidate: Candidate, check: Check) -> Failure | None:
        """Checks it, unless it has passed before, and rules out whatever explains wrong outputs."""
        failure = self._outcome(candidate, check)
        if failure and failure.kind == "wrong":
            if candidate.batch_modifier:
                self._blame_modifier(candidate, failure, check)
            elif candidate.variant == self._problem.baseline.variant:
                self._blame_size(candidate, failure)
            else:
                self._investigate(candidate, failure, check)
        return failure

    def notes(self) -> list[str]:
        """A line for each kind of cause, however many there were."""
        problem, variants = self._problem, self._wrong_variants
        kinds = (
            [(problem.variant_name(variant), reason) for variant, reason in variants.items()],
            [(f"the size {format_size(lws)}", reason) for lws, reason in self._wrong_sizes.items()],
            [(problem.name_of(c), why) for c, why in self._wrong_points.items() if c.variant not in variants],
        )
        notes = [
            f"{name} is ruled out: {reason}" + f" (and likewise {len(others)} more)" * bool(others)
            for (name, reason), *others in filter(None, kinds)
        ]
        if self._overhang:
            notes.append(f"sizes that do not divide the global size are ruled out ({self._overhang})")
        if self._wrong_modifier:
            notes.append(f"batch modifiers are ruled out, and the kernel may race ({self._wrong_modifier})")
        if self.size_dependence and problem.has_variants:
            notes.append(f"only the macros were tuned: {self.size_dependence}")
        return notes

    def _outcome(self, candidate: Candidate, check: Check) -> Failure | None:
        if (check, candidate) in self._right:
            return None
        if failure := self._samples.failures.get(candidate) or check(candidate):
            self._samples.fail(candidate, failure)
        else:
            self._right.add((check, candidate))
        return failure

    def _probe(self, candidate: Candidate, check: Check) -> bool | None:
        """Whether it is right; None if it may not be launched, or fails in another way."""
        if candidate in self._problem.excluded or not self._explorer.offers(candidate):
            return None
        failure = self._outcome(candidate, check)
        return None if failure and failure.kind != "wrong" else not failure

    def _blame_modifier(self, wrong: Candidate, failure: Failure, check: Check) -> None:
        """It only schedules groups, so if the candidate is right without it, they depend on each other."""
        if wrong.unmodified == self._problem.baseline or not self.try_out(wrong.unmodified, check):
            self._wrong_modifier = f"{self._problem.name_of(wrong)}: {failure.reason}"
            self.saw_wrong_size = True

    def _investigate(self, wrong: Candidate, failure: Failure, check: Check) -> None:
        """Changes one thing at a time: the size back to the baseline's, and then the macros."""
        baseline, variant = self._problem.baseline, wrong.variant
        self._strikes[variant] += 1
        is_size_cleared = wrong.lws == baseline.lws or any(
            each.lws == wrong.lws for passed, each in self._right if passed == check
        )
        at_own_size = Candidate(baseline.lws, variant)
        # Where each probe costs a build, only a size that might be wrong for all is worth one.
        skips = wrong == at_own_size or (is_size_cleared and self._problem.builds_each_size)
        is_right_there = None if skips else self._probe(at_own_size, check)
        if is_right_there is False or (is_right_there is None and self._is_hopeless(variant)):
            self._wrong_variants[variant] = failure.reason
            self._rule_out(variant)
            return
        if is_right_there:
            self.saw_wrong_size = True
            self._explorer.time_outright([at_own_size])
            if overhangs(wrong, self._problem):
                self._blame_size(wrong, failure)
                return
        with_own_macros = Candidate(wrong.lws, baseline.variant)
        if not is_size_cleared and self._probe(with_own_macros, check) is False:
            self._blame_size(with_own_macros, self._samples.failures[with_own_macros])
            return
        self._wrong_points[wrong] = failure.reason
        if is_right_there and self._strikes[variant] >= _STRIKES:
            self._pinned_variants.add(variant)
            self._rule_out(variant)

    def _is_hopeless(self, variant: int) -> bool:
        if any(each.variant == variant for _, each in self._right):
            return False
        grid = self._problem.grids.get(variant) or self._problem.grids[0]
        return self._strikes[variant] >= _STRIKES or not grid.has_choice or bool(self.size_dependence)

    def _rule_out(self, variant: int) -> None:
        self.rulings += 1
        self._explorer.study.rule_out_variant(variant)

    def _blame_size(self, wrong: Candidate, failure: Failure) -> None:
        evidence = f"{self._problem.name_of(wrong)}: {failure.reason}"
        self.saw_wrong_size = True
        if overhangs(wrong, self._problem):
            self._overhang = evidence
            self.rulings += 1
            self._explorer.study.rule_out_overhang()
        elif self._problem.has_referee:
            self._wrong_sizes.setdefault(wrong.lws, failure.reason)
        else:
            self.size_dependence = f"the result depends on the local size ({evidence})"
            self._explorer.keep_own_size()
