"""Puts a failed build into one line, and keeps the compiler's own words beside it."""

import re

from tuner.devices.protocol import Reply, StatusCode, status_name
from tuner.model.trial import Failure

_LOG_CHARACTERS = 2**16
_LINE_CHARACTERS = 200
_FIRST_ERROR = (r"(?im)^.*\berror\s*:.*", r"(?im)^.*\berror\b.*", r".+")
"""The most telling first. Warnings, and the source lines that they quote, may come before the error."""
_TEMPORARY_FILE = re.compile(r"/\S*/tempfile\S*?\.cl:")


def build_failure(reply: Reply) -> Failure:
    log = reply.data.decode(errors="replace").strip("\0 \t\r\n")
    found = (match[0] for pattern in _FIRST_ERROR if (match := re.search(pattern, log)))
    line = " ".join(_TEMPORARY_FILE.sub("", next(found, status_name(reply.status))).split())
    is_foreign = reply.status == StatusCode.INVALID_BINARY
    what = "the program's binary is not for this device" if is_foreign else "the build failed"
    return Failure("build", f"{what}: {_cut(line, _LINE_CHARACTERS)}", _cut(log, _LOG_CHARACTERS))


def kernel_failure(reply: Reply, name: str) -> Failure:
    names = reply.data.decode(errors="replace").split(";")
    if name in names:
        return Failure("build", f"the driver cannot make the kernel {name!r} ({status_name(reply.status)})")
    return Failure("build", f"the program has no kernel {name!r}; its kernels: {', '.join(names) or 'none'}")


def lost_in_build(loss: Failure) -> Failure:
    """For a runner that ended while it was building."""
    if loss.kind == "timeout":
        return Failure("timeout", "its build hung, or ran past its deadline")
    return Failure(loss.kind, f"its build failed: {loss.reason}")


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
