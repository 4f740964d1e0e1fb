from hypothesis import given
from hypothesis import strategies as st

from tuner.clsource.signature import Parameter, parse_kernels
from tuner.clsource.source_text import inline_includes
from tuner.model.options import source_hash, without_macros


def test_the_hash_ignores_spelling_but_not_meaning():
    plain = source_hash("a\nb\n", "-DX=1 -DY=2")
    assert source_hash("\ufeffa\r\nb", "-D Y=2  -DX=1 -I '/some where/cl'") == plain
    assert source_hash("a\nb", "-DX=1 -DY=3") != plain
    assert source_hash("a\nc", "-DX=1 -DY=2") != plain
    assert source_hash("", "-DX=1 -DX=2") != source_hash("", "-DX=2 -DX=1")


def test_macros_are_removed_only_if_their_values_match():
    assert without_macros("-DR=2 -D V=4", {"V": 4}) == "-DR=2"
    assert without_macros("-DR=2 -DV=44", {"V": 4}) is None


def test_includes_nest_from_the_including_header_and_cycles_end(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.h").write_text('#pragma once\n#include "b.h"\nint a;')
    (tmp_path / "lib/b.h").write_text('#include "a.h"\nint b;')
    text = inline_includes('#include "lib/a.h"\n/*\n#include "lib/b.h"\n*/\n#include <other.h>', [tmp_path])
    assert (text.count("int a;"), text.count("int b;")) == (1, 1)
    assert "#include <other.h>" in text
    assert "#pragma once" not in text


def test_signatures_are_read_through_comments_attributes_and_aliases():
    source = """
    typedef float real;
    // kernel void gone(int x) {}
    __kernel __attribute__((reqd_work_group_size(8, 1, 1))) void k(
        __global const real *restrict in, /* , */ local uint4 tile[], unsigned short int n,
        read_only image2d_t picture, sampler_t how) {}
    kernel void empty(void) {}
    """
    assert parse_kernels(source) == {
        "k": [
            Parameter("in", "buffer", "float"),
            Parameter("tile", "local memory", "uint4"),
            Parameter("n", "scalar", "ushort"),
            Parameter("picture", "image", "image2d_t"),
            Parameter("how", "sampler", "sampler_t"),
        ],
        "empty": [],
    }


@given(st.text(alphabet='ab *,[]/\n"#4', max_size=30))
def test_any_parameter_list_parses_to_at_most_its_commas(listing):
    kernels = parse_kernels(f"kernel void k({listing})")
    assert len(kernels.get("k", [])) <= listing.count(",") + 1
