"""The macros that a driver defines by itself, learnt by running a small kernel on it."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import msgspec

from tuner.model.device import Device
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.files import write_private

Ask = Callable[[str, str, int], bytes]
"""Builds a source with options, runs its kernel `ask(global uchar *out)` once, and returns so many bytes."""
Answers = dict[str, str | None]
"""What each name expands to, or None if it is no macro. A macro with parameters expands to its name."""
LookUp = Callable[[Collection[str], Sequence[str]], Answers]
"""As `DriverMacros.look_up`."""

_ANSWER_BYTES = 2**18
_END = "\n."
_PROBE = """\
#define LWS_QUOTE_NOW(x) #x
#define LWS_QUOTE(x) LWS_QUOTE_NOW(x)
__constant char lws_answers[] = ""
{questions}"\\n.";
__kernel void ask(__global uchar *lws_out) {{
    for (uint lws_i = 0; lws_i < sizeof(lws_answers) && lws_i < {limit}; lws_i++)
        lws_out[lws_i] = lws_answers[lws_i];
}}
"""


class DriverMacros:
    """Each name is asked once for a device, a driver and a set of switches. The answers are kept on disk."""

    def __init__(self, device: Device, ask: Ask, board_variables: Sequence[str] = ()) -> None:
        """`board_variables` are those that `--remote` sets, as NAME=value."""
        # PyOpenCL, PoCL and AMD's driver take further build options from variables with such names.
        added = sorted(
            item for item in os.environ.items() if "BUILD_OPTIONS" in item[0] or "BUILD_FLAGS" in item[0]
        )
        added += [(name, value) for name, _, value in (each.partition("=") for each in board_variables)]
        self.key = repr((device.id, device.platform, device.version, device.driver_version, added))
        self.device, self._ask = device, ask
        self._known: dict[str, Answers] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DriverMacros) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def look_up(self, names: Collection[str], switches: Sequence[str]) -> Answers:
        """Raises TunerError if the driver does not answer."""
        options = " ".join(switches)
        digest = hashlib.sha256(repr((self.key, options)).encode()).hexdigest()[:16]
        known, file_name = self._known.setdefault(digest, {}), f"{digest}.json"
        if not known.keys() >= set(names):
            with suppress(OSError, msgspec.DecodeError, TunerError):
                known |= msgspec.json.decode((cache_folder("macros") / file_name).read_bytes(), type=Answers)
        if missing := sorted(set(names) - known.keys()):
            known |= self._probe(missing, options)
            # A cache that cannot be written costs only time.
            with suppress(OSError, TunerError):
                write_private(cache_folder("macros") / file_name, msgspec.json.encode(known))
        return {name: known[name] for name in names}

    def _probe(self, names: Sequence[str], options: str) -> Answers:
        # The inner brackets keep a value with commas in one piece.
        questions = "".join(f'#ifdef {name}\n"\\n{name}=" LWS_QUOTE(({name}))\n#endif\n' for name in names)
        output = self._ask(_PROBE.format(questions=questions, limit=_ANSWER_BYTES), options, _ANSWER_BYTES)
        text = output.partition(b"\0")[0].decode(errors="replace")
        if not text.endswith(_END):
            raise TunerError("the driver did not tell its macros")
        lines = (line.partition("=") for line in text.removesuffix(_END).split("\n")[1:])
        return dict.fromkeys(names) | {name: value[1:-1].strip() for name, _, value in lines}
