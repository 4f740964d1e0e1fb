"""Checks configs, and isolates what made one wrong: its variant, its size, the two together or a modifier."""

from collections import Counter

from tuner.model.config import Config, Variant
from tuner.model.sizes import Size, format_size
from tuner.model.trial import Failure, Unchecked
from tuner.search.evaluator import Check, CheckReads, Steps
from tuner.search.history import History
from tuner.search.space import Space

_CheckKind = type[Check] | type[CheckReads]

_WRONG_SIZES = 2
"""Macros may be wrong at one size because they were made for another, so it takes two to rule them out."""


class FailureIsolation:
    def __init__(self, space: Space, history: History, most_builds: int) -> None:
        self._space, self._history, self._most_builds = space, history, most_builds
        self.size_dependence: str | None = None
        """The evidence, once the baseline's own variant has been wrong in whole groups."""
        self.overhang: str | None = None
        """The evidence against sizes that do not divide the global size."""
        self.wrong_variants: dict[Variant, str] = {}
        self.pinned_variants: set[Variant] = set()
        """They are right only at the baseline's size."""
        self.unbuildable_variants: set[Variant] = set()
        self.saw_wrong_size = False
        self.passed: dict[Check | CheckReads, Unchecked | None] = {}
        self._wrong_counts: Counter[Variant] = Counter()
        self._wrong_configs: dict[Config, str] = {}
        self._wrong_sizes: dict[Size | None, str] = {}
        self._wrong_modifier: str | None = None
        self._unhelped_leader: Config | None = None

    @property
    def excluded_variants(self) -> set[Variant]:
        """No further size of these is worth timing."""
        return self.wrong_variants.keys() | self.pinned_variants | self.unbuildable_variants

    @property
    def exclusions(self) -> int:
        """How often many configs were ruled out at a stroke."""
        return len(self.excluded_variants) + bool(self.overhang)

    @property
    def allows_modifiers(self) -> bool:
        if not self._space.batch_unit or self._wrong_modifier:
            return False
        if (leader := self._unhelped_leader) is None:
            return True
        # Once that leader is out, others may need a modifier.
        is_out = leader in self._history.failures or not self.may_win(leader)
        return is_out and leader != self._space.baseline

    def skip_modifiers(self, fastest: Config) -> None:
        """Its own gained nothing. To go on testing slower ones would only find a gain by chance."""
        self._unhelped_leader = fastest.unmodified

    def note_if_unbuildable(self, config: Config) -> None:
        space, failure = self._space, self._history.failures.get(config)
        is_of_variant = not space.builds_each_size and config.variant != space.baseline.variant
        if failure and failure.kind == "build" and is_of_variant:
            self.unbuildable_variants.add(config.variant)

    def may_win(self, config: Config) -> bool:
        baseline = self._space.baseline
        if config == baseline or config.variant in self.wrong_variants:
            return False
        if config.batch_modifier and (
            not self.allows_modifiers or config.unmodified in self._history.failures
        ):
            return False
        is_pinned = self.size_dependence or config.variant in self.pinned_variants
        if (is_pinned and config.lws != baseline.lws) or config.lws in self._wrong_sizes:
            return False
        return not (self.overhang and self._space.overhangs(config))

    def check(self, config: Config, kind: _CheckKind = Check) -> Steps[Failure | None]:
        """Unless it has passed before. Whatever explains wrong outputs is ruled out."""
        failure = yield from self._result(kind(config))
        if failure and failure.kind == "wrong":
            if config.transforms:
                # A rewrite that is wrong at any size, or with any modifier, is not trusted with another.
                self.wrong_variants[config.variant] = failure.reason
            elif config.batch_modifier:
                yield from self._isolate_modifier(config, failure, kind)
            elif config.variant == self._space.baseline.variant:
                self._rule_out_size(config, failure)
            else:
                yield from self._isolate_macros(config, failure, kind)
        return failure

    def notes(self) -> list[str]:
        """A line for each kind of cause, however many there were."""
        space, variants = self._space, self.wrong_variants
        kinds = (
            [(space.variant_name(variant), reason) for variant, reason in variants.items()],
            [(f"the size {format_size(lws)}", reason) for lws, reason in self._wrong_sizes.items()],
            [(space.name_of(c), why) for c, why in self._wrong_configs.items() if c.variant not in variants],
        )
        notes = [
            f"{name} is ruled out: {reason}" + f" (and likewise {len(others)} more)" * bool(others)
            for (name, reason), *others in filter(None, kinds)
        ]
        if self.overhang:
            notes.append(f"sizes that do not divide the global size are ruled out ({self.overhang})")
        if self._wrong_modifier:
            notes.append(f"batch modifiers are ruled out, and the kernel may race ({self._wrong_modifier})")
        if self.size_dependence and space.has_variants:
            notes.append(f"only the macros were tuned: {self.size_dependence}")
        return notes

    def _result(self, check: Check | CheckReads) -> Steps[Failure | None]:
        if check in self.passed:
            return None
        answer = self._history.failures.get(check.config) or (yield check)
        if isinstance(answer, Failure):
            self._history.fail(check.config, answer)
            return answer
        self.passed[check] = answer
        return None

    def _is_right(self, config: Config, kind: _CheckKind) -> Steps[bool | None]:
        """None if it may not be launched, or fails in another way."""
        space, builds = self._space, self._history.builds
        is_unaffordable = len(builds) >= self._most_builds and space.build_key(config) not in builds
        if config in space.excluded or not space.allows(config) or is_unaffordable:
            return None
        if (yield from space.fit(config)) != config:
            return None
        if kind is CheckReads and not space.safety.may_read_out_of_bounds(config):
            return True
        failure = yield from self._result(kind(config))
        return None if failure and failure.kind != "wrong" else not failure

    def _isolate_modifier(self, wrong: Config, failure: Failure, kind: _CheckKind) -> Steps[None]:
        """It only schedules groups, so if the config is right without it, they depend on each other."""
        if wrong.unmodified == self._space.baseline or not (yield from self.check(wrong.unmodified, kind)):
            self._wrong_modifier = f"{self._space.name_of(wrong)}: {failure.reason}"
            self.saw_wrong_size = True

    def _isolate_macros(self, wrong: Config, failure: Failure, kind: _CheckKind) -> Steps[None]:
        """Changes one thing at a time: the size back to the baseline's, and then the macros."""
        space, variant = self._space, wrong.variant
        self._wrong_counts[variant] += 1
        right_sizes = {each.config.lws for each in self.passed if isinstance(each, kind)}
        is_size_right = wrong.lws == space.baseline.lws or wrong.lws in right_sizes
        at_own_size = variant.at(space.baseline.lws)
        # Where each check costs a build, only a size that might be wrong for all is worth one.
        skips = wrong == at_own_size or (is_size_right and space.builds_each_size)
        is_right_there = None if skips else (yield from self._is_right(at_own_size, kind))
        if is_right_there is False or (is_right_there is None and self._is_wrong_at_any_size(variant)):
            self.wrong_variants[variant] = failure.reason
            return
        if is_right_there:
            self.saw_wrong_size = True
            if space.overhangs(wrong):
                self._rule_out_size(wrong, failure)
                return
        with_own_macros = space.baseline.variant.at(wrong.lws)
        if not is_size_right and (yield from self._is_right(with_own_macros, kind)) is False:
            self._rule_out_size(with_own_macros, self._history.failures[with_own_macros])
            return
        self._wrong_configs[wrong] = failure.reason
        if is_right_there and self._wrong_counts[variant] >= _WRONG_SIZES:
            self.pinned_variants.add(variant)

    def _is_wrong_at_any_size(self, variant: Variant) -> bool:
        if any(each.config.variant == variant for each in self.passed):
            return False
        has_other_sizes = self._space.grid_of(variant).has_choice and not self.size_dependence
        return self._wrong_counts[variant] >= _WRONG_SIZES or not has_other_sizes

    def _rule_out_size(self, wrong: Config, failure: Failure) -> None:
        evidence = f"{self._space.name_of(wrong)}: {failure.reason}"
        self.saw_wrong_size = True
        if self._space.overhangs(wrong):
            self.overhang = evidence
        elif self._space.has_oracle:
            self._wrong_sizes.setdefault(wrong.lws, failure.reason)
        else:
            self.size_dependence = f"the result depends on the local size ({evidence})"
