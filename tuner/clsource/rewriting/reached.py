"""A kernel in one parse, with all that it needs, so that two parses can be compared."""

import re
from functools import cached_property

from tuner.clsource import frontend
from tuner.clsource.rewriting.needs import Declarations, holds_data_or_code
from tuner.clsource.syntax import Node, ParsedUnit, Syntax
from tuner.clsource.verdict import GroupAnalysis

_PLACE_OF_UNNAMED = re.compile(r"\((?:unnamed|anonymous)[^()]* at .*?:\d+:\d+\)")


class Reached:
    def __init__(self, parsed: ParsedUnit, name: str) -> None:
        self.parsed, self.judge = parsed, GroupAnalysis([parsed])
        kernel = next((each for each in parsed.functions.get(name, ()) if each.is_kernel), None)
        self.functions = self.judge.reachable(kernel) if kernel else []
        """The kernel, then those that it can call. There are none if the parse lacks it."""
        self.built_ins = self.judge.built_ins_of(self.functions)

    @property
    def is_sound(self) -> bool:
        return bool(self.functions) and not self.parsed.error_count

    @cached_property
    def _declarations(self) -> Declarations:
        return Declarations(self.parsed)

    @cached_property
    def needed(self) -> list[Node]:
        """Functions, variables and types."""
        return self._declarations.needed_by(self._declarations.named({each.name for each in self.functions}))

    @property
    def surplus(self) -> int:
        """The number of functions and variables that are not needed."""
        return sum(map(holds_data_or_code, self._declarations.all)) - sum(
            map(holds_data_or_code, self.needed)
        )

    @cached_property
    def meaning(self) -> list[str]:
        """What the compiler understood of all that is needed."""
        others = (_described(node) for node in self.needed if node.kind != Syntax.FUNCTION)
        texts = (*(function.text for function in self.functions), *others)
        return sorted(_PLACE_OF_UNNAMED.sub("", text) for text in texts)


def _described(node: Node) -> str:
    """Printing does not show what `#pragma pack` did."""
    return f"{frontend.printed(node.cursor, with_body=True)} {node.type.get_size()} {node.type.get_align()}"
