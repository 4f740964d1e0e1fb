"""What a kernel could reach in any branch that some driver may take, judged from the words alone.

A parse sees one way through the branches, and a library's source has thousands. This sees them all at once,
and errs towards finding too much.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise, takewhile

from tuner.clsource import built_ins
from tuner.clsource.branches import Branches, is_reached
from tuner.clsource.built_ins import prelude_names
from tuner.clsource.directives import CONTINUING, OPENING, Directive, is_word, replacement

_IF, _ELSE, _ENDIF = "#if", "#else", "#endif"
"""They stand among the tokens where drivers may take different branches."""
_OPENERS, _CLOSERS = frozenset(("(", "{", "<%", "??<")), frozenset((")", "}", "%>", "??>"))
_STRUCTURE = _OPENERS | _CLOSERS | {_IF, _ELSE, _ENDIF}
_SURE_WORDS = frozenset(("local", "__local", "reqd_work_group_size", "barrier"))
_SUSPECT_WORDS = frozenset(
    """local __local reqd_work_group_size memory_scope_work_group memory_scope_sub_group
    memory_scope_work_item asm __asm __asm__ extern opencl_local address_space #include""".split()  # noqa: SIM905
)
_SUSPECT_BEGINNINGS = (
    "intel_",
    "qcom_",
    "arm_",
    "__nvvm_",
    *built_ins.LINKER_NAMES,
    *built_ins.ATOMIC_KEYWORDS,
)
_NOT_CALLS = frozenset(
    """if else for while do switch case return sizeof vec_step typeof __typeof__ __alignof__ _Alignof _Pragma
    _Static_assert __attribute__ aligned vec_type_hint work_group_size_hint opencl_unroll_hint ext_vector_type
    void bool char short int long unsigned half float double const""".split()  # noqa: SIM905
)


class Outline:
    """One unit, less the branches that no driver takes."""

    def __init__(self, branches: Branches, skipped: Sequence[tuple[int, int]]) -> None:
        self.tested = branches.tested
        self.macros: dict[str, list[Directive]] = defaultdict(list)
        self.varies = False
        """Some driver may see other code or macros than the parse did."""
        self.tokens: list[str] = []
        for directive in branches.given:
            if directive.name == "define" and directive.tokens:
                self.macros[directive.tokens[0]].append(directive)
        self._gather(branches, skipped)

    def _gather(self, branches: Branches, skipped: Sequence[tuple[int, int]]) -> None:
        lexed, ends = branches.lexed, dict(skipped)
        open_chains = {each.chain_start for each in branches.conditions if each.is_open}
        varying: set[str] = set()
        chains: list[bool] = []
        """For each `#if` around this place, whether drivers may differ on it."""
        dead_until = 0
        self.tokens += lexed.runs[0][1]
        for directive, (offset, run) in zip(lexed.directives, lexed.runs[1:], strict=True):
            name, is_live = directive.name, directive.start >= dead_until
            if name in OPENING:
                is_unsure = directive.start in open_chains or not is_reached(directive.start, skipped)
                chains.append(is_live and (is_unsure or bool(varying & branches.reads[directive.start])))
            if name in (*OPENING, *CONTINUING, "endif") and chains:
                if chains[-1]:
                    self.tokens.append(_IF if name in OPENING else _ENDIF if name == "endif" else _ELSE)
                else:
                    dead_until = max(dead_until, ends.get(directive.start, 0))
                if name == "endif":
                    chains.pop()
            elif is_live and not _is_idle(directive):
                self._note(directive)
                if any(chains):
                    self.varies = True
                    varying.update(directive.tokens[:1])
            if run and offset >= dead_until:
                self.tokens += run
                self.varies |= any(chains)

    def _note(self, directive: Directive) -> None:
        if directive.name == "define" and directive.tokens:
            self.macros[directive.tokens[0]].append(directive)
        elif directive.name.startswith(("include", "import")):
            self.tokens.append("#include")

    def surely_observes_group(self, kernel: str) -> bool:
        """Its own heading or body has such a word, outside any branch in which drivers may differ."""
        body = self.parts[1].get(kernel)
        if not body or self.tokens.count(kernel) != 1:
            return False
        before = reversed(self.tokens[: self.tokens.index(kernel)])
        heading = takewhile(lambda token: token not in ("}", ";", _IF, _ELSE, _ENDIF), before)
        depth, words = 0, set(heading)
        for token in body:
            depth += (token == _IF) - (token == _ENDIF)
            if not depth:
                words.add(token)
        return not _SURE_WORDS.isdisjoint(words - self.macros.keys())

    @cached_property
    def parts(self) -> tuple[list[str], dict[str, list[str]]]:
        """The tokens outside plain function definitions, and those of each such function."""
        tokens, rest, done = self.tokens, [], 0
        functions: dict[str, list[str]] = defaultdict(list)
        for (start, middle), (body, end) in pairwise(_outer_brackets(tokens)):
            name = tokens[start - 1]
            is_plain = start > done and is_word(name) and name not in self.macros and name not in _NOT_CALLS
            if is_plain and (tokens[start], tokens[body], body) == ("(", "{", middle):
                # Whoever calls a built-in may reach a function that has its name in the driver's library.
                rest += tokens[done : start - (not name.startswith(built_ins.LINKER_NAMES))]
                functions[name] += tokens[start:end]
                done = end
        return rest + tokens[done:], functions


def _is_idle(directive: Directive) -> bool:
    """It changes nothing in a program that builds."""
    is_extension = (directive.name, *directive.tokens[:1]) == ("pragma", "OPENCL")
    return is_extension or directive.name in ("line", "error", "warning")


def _outer_brackets(tokens: Sequence[str]) -> list[tuple[int, int]]:
    """Where each outermost pair starts and ends. Empty unless each branch closes just what it opens."""
    found, depth, start, floors = [], 0, 0, [0]
    for index, token in [each for each in enumerate(tokens) if each[1] in _STRUCTURE]:
        if token in _OPENERS:
            start = start if depth else index
            depth += 1
        elif token == _IF:
            floors.append(depth)
        elif (token in _CLOSERS) == (depth == floors[-1]):
            return []
        elif token == _ENDIF:
            floors.pop()
        elif token in _CLOSERS:
            depth -= 1
            if not depth:
                found.append((start, index + 1))
    return found


class ReachableWords:
    """The words that some tokens may come to, through the macros and functions of all units."""

    def __init__(self, outlines: Sequence[Outline], texts: list[list[str]]) -> None:
        self._outlines = outlines
        self.words: set[str] = set()
        self._by_initial: dict[str, tuple[str, ...]] = {}
        self._called: set[str] = set()
        self._named = {name for each in outlines for name in (*each.macros, *each.parts[1])}
        self._is_in_step = True
        """No macro moves the end of a function."""
        self._follow(texts)

    def may_spell(self, name: str) -> bool:
        return name in self.words or self._can_paste(name)

    def _follow(self, texts: list[list[str]]) -> None:
        while texts:
            self._called.update(word for text in texts for word in _callees(text))
            new = set().union(*texts) - self.words
            self.words |= new
            for word in filter(None, new):
                self._by_initial[word[0]] = (*self._by_initial.get(word[0], ()), word)
            names = new & self._named or set(filter(self._can_paste, self._named - self.words))
            self.words |= names
            texts = [text for name in names for text in self._texts_of(name)]

    def _texts_of(self, name: str) -> Iterator[list[str]]:
        for outline in self._outlines:
            yield outline.parts[1].get(name, [])
            for definition in outline.macros.get(name, ()):
                body = replacement(definition)
                self._is_in_step &= _is_balanced(body)
                yield body

    def _can_paste(self, name: str, *, is_whole: bool = True) -> bool:
        """It can be spelt from the words at hand. Unless `is_whole`, the last of them may go on."""
        if "##" not in self.words:
            return False
        cuts = [0]
        for cut in cuts:
            if name.startswith(fitting := self._by_initial.get(name[cut : cut + 1], ()), cut):
                cuts += {cut + len(word) for word in fitting if name.startswith(word, cut)}.difference(cuts)
        if is_whole or len(name) in cuts:
            return len(name) in cuts
        endings = tuple(name[cut:] for cut in cuts[1:])
        return any(word.startswith(endings) for word in self.words)


class KernelWords(ReachableWords):
    """Those that a kernel may come to."""

    def __init__(self, outlines: Sequence[Outline], kernel: str, parsed_functions: Collection[str]) -> None:
        super().__init__(outlines, [[kernel], *(each.parts[0] for each in outlines)])
        self._known = self._named.union(parsed_functions, *(each.tested for each in outlines))
        if not self._is_in_step:
            self._follow([each.tokens for each in outlines])

    @property
    def may_observe_group(self) -> bool:
        return (
            any(map(_is_suspect, self.words))
            or not all(map(self._is_harmless_call, self._called))
            or any(map(self._can_paste, _SUSPECT_WORDS | built_ins.GROUP_FUNCTIONS))
            or any(self._can_paste(family, is_whole=False) for family in built_ins.GROUP_FAMILIES)
        )

    @property
    def may_read_global_size(self) -> bool:
        return any(map(self.may_spell, built_ins.GLOBAL_SIZE_READERS))

    def _is_harmless_call(self, name: str) -> bool:
        waiting = [name]
        for word in waiting:
            is_ours = word in _NOT_CALLS or word in prelude_names() or built_ins.is_group_independent(word)
            if is_word(word) and not is_ours and word not in self._known:
                return False
            # A macro with no parameters may stand for a function.
            aliases = [each.tokens for outline in self._outlines for each in outline.macros.get(word, ())]
            waiting += {tokens[1] for tokens in aliases if len(tokens) == 2}.difference(waiting)
        return True


def _callees(tokens: Sequence[str]) -> Iterable[str]:
    """A pasted name is not among them."""
    triples = zip(["", *tokens], tokens, tokens[1:], strict=False)
    return (word for before, word, after in triples if after == "(" and before != "##")


def _is_balanced(tokens: Sequence[str]) -> bool:
    depth = 0
    for token in filter(_STRUCTURE.__contains__, tokens):
        depth += 1 if token in _OPENERS else -1
        if depth < 0:
            return False
    return depth == 0


def _is_suspect(word: str) -> bool:
    if word in _SUSPECT_WORDS or (word.startswith("atomic_") and word.endswith("_explicit")):
        return True
    is_foreign = word.startswith(_SUSPECT_BEGINNINGS) and not built_ins.is_group_independent(word)
    return is_foreign or (built_ins.observes_group(word) and word != "work_group_size_hint")
