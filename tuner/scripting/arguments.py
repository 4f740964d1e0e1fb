"""Python's values as a kernel's arguments, and its outputs as Python's values again."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from numbers import Integral, Number
from typing import Any
from warnings import warn

import numpy as np
import pyopencl as cl

from tuner.clsource import Parameter
from tuner.clsource.kernel import TYPE_NAMES, pack_scalar
from tuner.inputs.launchfile.arrays import COMPLEX_TYPES, answer_for, buffer_of, require_fit
from tuner.model.arguments import Argument, Buffer, Constant, Image, Inputs, LocalArg, MemoryArg, ScalarArg
from tuner.model.image_formats import as_buffer
from tuner.scripting.images import image_and_array, is_image, is_sampler, sampler_of
from tuner.support.errors import TunerError
from tuner.support.phrases import counted

Answer = Mapping[int, Any] | Sequence[Any]
Check = Callable[[dict[int, np.ndarray]], Any]


class PythonArguments:
    """Copies, so that nothing can change the caller's arrays."""

    def __init__(self, values: Sequence[Any], parameters: Sequence[Parameter] | None) -> None:
        """`parameters` are None if the kernel's signature could not be read."""
        if not isinstance(values, list | tuple):
            raise TunerError(f"args must be a list of the kernel's arguments, not {type(values).__name__}")
        if parameters is not None and len(parameters) != len(values):
            names = ", ".join(parameter.name for parameter in parameters)
            takes = counted(len(parameters), "argument")
            raise TunerError(f"the kernel takes {takes} ({names}), but args has {len(values)}")
        self._values = values
        self._memories: list[Buffer | Image] = []
        self._arrays: list[np.ndarray] = []
        """For the type and the shape of each memory."""
        self._index_by_identity: dict[tuple[int, bool], int] = {}
        self._index_by_place: dict[int, int] = {}
        args = []
        for place in range(len(values)):
            parameter = parameters[place] if parameters else None
            try:
                args.append(self._argument(place, parameter))
            except TunerError as error:
                name = f" ({parameter.name})" if parameter else ""
                raise TunerError(f"args[{place}]{name}: {error}") from error
        self.inputs = Inputs(tuple(args), tuple(self._memories))

    @property
    def described(self) -> object:
        """All but the memories' contents."""
        layouts = [
            (each.dtype, each.count) if isinstance(each, Buffer) else replace(each, contents=Constant())
            for each in self._memories
        ]
        return [self.inputs.args, layouts]

    @property
    def contents(self) -> list[bytes]:
        return [memory.contents for memory in self._memories if isinstance(memory.contents, bytes)]

    def read_answer(self, answer: Answer | None) -> dict[int, bytes]:
        if answer is None:
            return {}
        if isinstance(answer, list | tuple) and len(answer) == len(self._values):
            answer = dict(enumerate(answer))
        if not isinstance(answer, Mapping):
            raise TunerError(
                "answer must be a dict of arrays by their place in args, or a list as long as args "
                f"({len(self._values)}) with None for what is not an output"
            )
        by_buffer: dict[int, bytes] = {}
        by_place = {}
        for place, array in answer.items():
            if array is None:
                continue
            if (index := self._index_by_place.get(place)) is None:
                places = ", ".join(map(str, self._index_by_place)) or "no place"
                raise TunerError(f"answer[{place!r}] belongs to no array; args has arrays at {places}")
            try:
                numbers = np.asarray(array)
            except (TypeError, ValueError) as error:
                raise TunerError(f"answer[{place}] is not an array: {error}") from error
            data = by_place[int(place)] = answer_for(
                as_buffer(self._memories[index]), numbers, f"answer[{place}]"
            )
            if by_buffer.setdefault(index, data) != data:
                raise TunerError(f"answer[{place}] differs from an earlier answer for the same array")
        return by_place

    def read_scratch(self, scratch: Sequence[int]) -> frozenset[int]:
        arrays = list(self._index_by_place)
        if not isinstance(scratch, list | tuple) or any(
            not isinstance(place, int | np.integer) or place not in arrays for place in scratch
        ):
            raise TunerError(f"scratch must be a list of places of arrays in args, which are {arrays}")
        return frozenset(map(int, scratch))

    def adapt_check(self, check: Check | None) -> Callable[[Mapping[int, bytes]], bool] | None:
        if check is None:
            return None
        if not callable(check):
            raise TunerError(f"check must be a function of the outputs, not {type(check).__name__}")
        try:
            with suppress(ValueError):
                signature(check).bind({})
        except TypeError as error:
            raise TunerError(f"check must take one argument, the dict of outputs: {error}") from error

        def rejects(written: Mapping[int, bytes]) -> bool:
            try:
                return check(self._arrays_after(written)) is not None
            except Exception:
                return True

        is_probed = False

        def passes(written: Mapping[int, bytes]) -> bool:
            nonlocal is_probed
            outputs = self._arrays_after(written)
            try:
                verdict = check(outputs)
            except AssertionError:
                return False
            # A function that only asserts returns nothing, and so does one that lacks its `return`.
            if verdict is None:
                if not is_probed and not rejects({at: _inverted(data) for at, data in written.items()}):
                    warn(
                        "check passes outputs with every bit flipped; does it lack a `return`?", stacklevel=2
                    )
                is_probed = True
                return True
            if np.asarray(verdict).dtype.kind != "b":
                raise TunerError(f"check must return True or False, not {type(verdict).__name__}")
            return bool(np.all(verdict))

        return passes

    def _arrays_after(self, written: Mapping[int, bytes]) -> dict[int, np.ndarray]:
        contents = dict(enumerate(self.contents))
        contents |= {self._index_by_place[place]: data for place, data in written.items()}
        arrays = {}
        for place, index in self._index_by_place.items():
            like = self._arrays[index]
            arrays[place] = np.frombuffer(contents[index], like.dtype.newbyteorder("=")).reshape(like.shape)
        return arrays

    def _argument(self, place: int, parameter: Parameter | None) -> Argument:
        value = self._values[place]
        if parameter and parameter.kind == "other":
            raise TunerError(f"tuner.tune cannot pass the kernel's {parameter.type_name}")
        if is_sampler(value, parameter):
            return sampler_of(value)
        if is_image(value, parameter):
            return self._memory_arg(place, *image_and_array(value, parameter))
        if value is None:
            return None
        if isinstance(value, cl.LocalMemory):
            if value.size < 1:
                raise TunerError("local memory must have at least one byte")
            return LocalArg(value.size)
        if isinstance(value, np.ndarray):
            # PyOpenCL's vectors, such as make_float4 gives, are arrays with no axes.
            is_value = parameter.kind == "scalar" and value.size == 1 if parameter else value.ndim == 0
            if is_value:
                return _typed_scalar(value)
            return self._memory_arg(place, buffer_of(value, "the array"), value)
        if isinstance(value, np.generic):
            return _typed_scalar(np.asarray(value))
        if isinstance(value, Number) or (
            isinstance(value, tuple | list) and parameter and parameter.kind == "scalar"
        ):
            return _plain_scalar(value, parameter)
        advice = "; its get() gives one" if hasattr(value, "map_to_host") else ""
        raise TunerError(
            "give a number, pyopencl.LocalMemory, None or a NumPy array, "
            f"not this {type(value).__name__}{advice}"
        )

    def _memory_arg(self, place: int, memory: Buffer | Image, array: np.ndarray) -> MemoryArg:
        """One object that is given twice is one memory, unless it is a buffer here and an image there."""
        identity = id(self._values[place]), isinstance(memory, Image)
        index = self._index_by_place[place] = self._index_by_identity.setdefault(
            identity, len(self._memories)
        )
        if index == len(self._memories):
            self._memories.append(memory)
            self._arrays.append(array)
        return MemoryArg(index)


def _inverted(data: bytes) -> bytes:
    return np.invert(np.frombuffer(data, np.uint8)).tobytes()


def _typed_scalar(value: np.ndarray) -> ScalarArg:
    buffer = buffer_of(value, "the value")
    assert isinstance(buffer.contents, bytes)
    type_name = COMPLEX_TYPES.get(value.dtype.name) if buffer.record_bytes else TYPE_NAMES[buffer.dtype]
    return ScalarArg(buffer.contents, type_name)


def _plain_scalar(value: Any, parameter: Parameter | None) -> ScalarArg:
    if parameter is None:
        raise TunerError(f"{value!r} needs a NumPy type, since the kernel's signature could not be read")
    if parameter.kind != "scalar" or parameter.element is None:
        raise TunerError(f"the kernel takes {parameter.kind} {parameter.type_name}, not a plain number")
    dtype, width = parameter.element
    numbers = list(value) if isinstance(value, tuple | list) else [value]
    if isinstance(value, complex):
        numbers = [value.real, value.imag]
    if len(numbers) != width or not all(isinstance(each, Integral | float | np.floating) for each in numbers):
        raise TunerError(f"{value!r} is not a value of {parameter.type_name}")
    require_fit(numbers, dtype)
    return pack_scalar(numbers, dtype)
