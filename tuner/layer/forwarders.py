"""Writes the stand-in's exports for every function of the OpenCL headers, and for the vendor's others."""

import re
from collections.abc import Iterable

_PROTOTYPE = re.compile(r"\bextern (?P<type>\w+ ?\*?) ?(?P<name>cl[A-Z]\w+) ?\((?P<parameters>[^;]*?)\) ?;")
_ATTRIBUTE = re.compile(r"__attribute__ ?\(\((?:[^()]|\([^()]*\))*\)\)")
_CALLBACK = re.compile(r"\( ?\* ?(\w+) ?\) ?\([^()]*\)")


def write_forwarders(preprocessed_headers: str) -> str:
    """A use of stand_in.c's FORWARD macro for each function declared."""
    text = _ATTRIBUTE.sub("", " ".join(preprocessed_headers.split()))
    lines = {match["name"]: _forwarder(**match.groupdict()) for match in _PROTOTYPE.finditer(text)}
    return "".join(lines.values())


def undeclared_forwarders(forwarders: str, exported: Iterable[str]) -> str:
    """For those of a vendor's functions that `write_forwarders` gave none."""
    declared = set(re.findall(r"^FORWARD\([^,]+, (\w+),", forwarders, re.MULTILINE))
    return "".join(f"FORWARD_UNDECLARED({name})\n" for name in sorted(set(exported) - declared))


def _forwarder(type: str, name: str, parameters: str) -> str:
    type = type.strip()
    declarations = _CALLBACK.sub(r" \1", parameters).split(",")
    names = [re.findall(r"[A-Za-z_]\w*", declaration)[-1] for declaration in declarations]
    arguments = ", ".join(name for name in names if name != "void")
    if_missing = {"void": "return", "cl_int": "return CL_INVALID_OPERATION"}.get(type, "return 0")
    if "errcode_ret" in names:
        if_missing = f"if (errcode_ret) *errcode_ret = CL_INVALID_OPERATION; {if_missing}"
    keyword = "" if type == "void" else "return"
    return f"FORWARD({type}, {name}, ({parameters}), {keyword}, ({arguments}), {if_missing})\n"
