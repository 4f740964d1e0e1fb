"""Turns the compiler's types into plain descriptions of parameters."""

from typing import Literal, NamedTuple

from clang import cindex

from tuner.clsource import frontend
from tuner.clsource.directives import is_word
from tuner.clsource.parameters import Field, Kind, Parameter
from tuner.clsource.syntax import Node, words_of

_VOID, _BOOL, _POINTER, _RECORD, _ENUM, _ARRAY, _ATOMIC = 2, 3, 101, 105, 106, 112, 177
_VECTORS = (113, 176)
_SCALARS = {
    _VOID: "void", _BOOL: "bool", 4: "uchar", 5: "uchar", 8: "ushort", 9: "uint", 10: "ulong", 13: "char",
    14: "char", 16: "short", 17: "int", 18: "long", 21: "float", 22: "double", 31: "half", 32: "half",
}  # fmt: skip
"""By libclang's numbers, some of which its Python bindings have no name for."""
_ADDRESS_SPACES = ("global", "constant", "local")
ACCESS = ("read_only", "write_only", "read_write")


def wide_integer_bytes(type_: cindex.Type) -> int | None:
    """The size of an `int`, a `long` or their unsigned kin. None for any other type."""
    return {"int": 4, "uint": 4, "long": 8, "ulong": 8}.get(_SCALARS.get(type_._kind_id, ""))


class Carrier(NamedTuple):
    """A type that can hold a position in the grid."""

    form: Literal["integer", "vector", "pointer"]
    size: int
    """In bytes, of the integer, of one lane, or of what the pointer steps over."""
    lanes: int = 1


def carrier(type_: cindex.Type) -> Carrier | None:
    if size := wide_integer_bytes(type_):
        return Carrier("integer", size)
    if type_._kind_id == cindex.TypeKind.POINTER.value:
        return Carrier("pointer", type_.get_pointee().get_size())
    is_vector = type_._kind_id == cindex.TypeKind.EXTVECTOR.value
    size = wide_integer_bytes(type_.element_type.get_canonical()) if is_vector else None
    return Carrier("vector", size, type_.element_count) if size else None


def is_unsigned(type_: cindex.Type) -> bool:
    return _SCALARS.get(type_._kind_id, "").startswith("u")


def is_void(type_: cindex.Type) -> bool:
    return bool(type_._kind_id == _VOID)


def is_local(type_: cindex.Type) -> bool:
    """It lies in local memory, or points there."""
    return "__local" in words_of(type_.spelling)


def describe_parameter(node: Node) -> Parameter:
    type_ = node.type
    # An array parameter keeps the type that it was written with.
    is_array = type_.get_array_element_type()._kind_id != 0
    if type_._kind_id == _POINTER or is_array:
        pointee = type_.get_array_element_type() if is_array else type_.get_pointee()
        words = words_of(type_.spelling)
        space = next((each for each in _ADDRESS_SPACES if f"__{each}" in words), "global")
        is_const = space == "constant" or (type_ if is_array else pointee).is_const_qualified()
        data = _field(node.name, 0, pointee)
        kind: Kind = "local memory" if space == "local" else "buffer"
        return Parameter(node.name, kind, data.type_name, data.size, space, is_const, data.fields)
    if type_._kind_id in (*_SCALARS, *_VECTORS, _RECORD, _ENUM):
        data = _field(node.name, 0, type_)
        return Parameter(
            node.name, "scalar", data.type_name, data.size, "private", type_.is_const_qualified(), data.fields
        )
    words = [word.removeprefix("__") for word in words_of(type_.spelling)]
    name = next((word for word in words if word == "pipe" or word.endswith("_t")), type_.spelling)
    if name.startswith("image"):
        access = next(each for each in ACCESS if each in words)
        return Parameter(node.name, "image", name, address_space="global", is_const=access == "read_only")
    return Parameter(node.name, "sampler" if name == "sampler_t" else "other", name)


def describe_data(type_: cindex.Type) -> Field:
    return _field("", 0, type_)


def _field(name: str, offset: int, type_: cindex.Type) -> Field:
    count = 1
    while type_._kind_id == _ARRAY:
        count, type_ = count * type_.element_count, type_.element_type
    if type_._kind_id == _ATOMIC:
        type_ = _related(frontend.library().clang_Type_getValueType(type_), type_)
    if type_._kind_id == _ENUM:
        type_ = type_.get_declaration().enum_type.get_canonical()
    fields: tuple[Field, ...] = ()
    if type_._kind_id in _VECTORS:
        type_name = f"{_SCALARS.get(type_.element_type._kind_id, '')}{type_.element_count}"
    elif type_._kind_id == _RECORD:
        declaration = type_.get_declaration()
        type_name = "struct" if declaration.is_anonymous() else declaration.type.spelling
        fields = tuple(
            _field(_name(member), member.get_field_offsetof() // 8, member.type.get_canonical())
            for member in type_.get_fields()
        )
    else:
        type_name = "pointer" if type_._kind_id == _POINTER else _SCALARS.get(type_._kind_id, type_.spelling)
    return Field(name, offset, type_name, 0 if is_void(type_) else max(type_.get_size(), 0), count, fields)


def _name(member: cindex.Cursor) -> str:
    """An unnamed structure or union is spelt as its place in the source."""
    name = frontend.spelling(member)
    return name if is_word(name) else ""


def _related(type_: cindex.Type, origin: cindex.Type) -> cindex.Type:
    type_._tu = origin._tu
    return type_.get_canonical()
