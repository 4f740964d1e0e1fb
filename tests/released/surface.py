"""Describes what users may rely on. `python -m tests.released.surface` prints today's description."""

import enum
import inspect
import json
import typing

import pyopencl as cl
import typer

import tuner
from tuner.cli.commands import app


def parameters_of(function):
    return [
        [each.name, each.kind.name, "required" if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def describe_python():
    """The parameters of each public function, class and method; None for a plain attribute."""
    found = {}
    for module in (tuner, tuner.ops):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(item) and issubclass(item, Exception)
            found[path] = parameters_of(item) if callable(item) and not is_error else None
            for member, value in vars(item).items() if inspect.isclass(item) else ():
                function = getattr(value, "__func__", value)
                is_special = member in ("__call__", "__len__", "__iter__", "__bool__")
                # The wrapped kernel's properties are those of the installed PyOpenCL.
                is_forwarded = name == "WrappedKernel" and hasattr(cl.Kernel, member)
                if is_special or not (member.startswith("_") or is_forwarded):
                    is_method = inspect.isfunction(function)
                    found[f"{path}.{member}"] = parameters_of(function) if is_method else None
    return found


def describe_commands():
    """For each command, every spelling of its flags and the place of each argument."""
    root = typer.main.get_command(app)
    return {name: _describe_command(command) for name, command in {"": root, **root.commands}.items()}


def _describe_command(command):
    described, place, types = {}, 0, typing.get_type_hints(command.callback)
    for each in command.params:
        is_argument = each.param_type_name == "argument"
        place += is_argument
        kind = types[each.name]
        default = each.default.value if isinstance(each.default, enum.Enum) else each.default
        for spelling in [f"argument {place}"] if is_argument else each.opts:
            described[spelling] = {
                "required": each.required,
                "takes_value": not getattr(each, "is_flag", False),
                "default": None if default is None else str(default),
                "variable": each.envvar,
                "choices": sorted(kind) if isinstance(kind, enum.EnumType) else [],
            }
    return described


if __name__ == "__main__":
    print(json.dumps({"python": describe_python(), "commands": describe_commands()}))
