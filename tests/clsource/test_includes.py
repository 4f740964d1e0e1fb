import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.clsource.helpers import kernel_of, read
from tuner.clsource import expand, read_kernels
from tuner.model.launch import Unit
from tuner.model.options import text_hash
from tuner.support.errors import TunerError

QUOTE = "#define QUOTE_NOW(x) #x\n#define QUOTE(x) QUOTE_NOW(x)\n"
ASK = "\nkernel void ask(global uchar *out) { *out = VALUE; }"
VALUES = {
    "one.h": "#define VALUE 1",
    "two.h": "#define VALUE 2",
    "n1.h": "#define VALUE 1",
    "n2.h": "#define VALUE 2",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder]


def value_of(worker, code, options=""):
    """Built by the real driver, which is told of no folder."""
    return worker.query(code, options, 1)[0]


def test_text_with_no_header_comes_back_as_it_is():
    for text in (
        '\ufeff/*\r\n#include "one.h"\r\n*/',
        '// \\\n#include "one.h"',
        "#include <absent.h>\n",
        "",
    ):
        assert vars(expand(text, in_memory=VALUES)) == {"code": text, "headers": {}}


def test_headers_are_named_from_their_include_folder(tmp_path):
    files = {"lib/a.h": '#include "b.h"\n#include "../c.h"', "lib/b.h": "//b", "c.h": "//c", "far/d.h": "//d"}
    write(tmp_path, files)
    headers = expand(f'#include <lib/a.h>\n#include "{tmp_path}/far/d.h"', f"-I '{tmp_path}'").headers
    files[f"{tmp_path}/far/d.h"] = files.pop("far/d.h")
    assert headers == {name: text_hash(text) for name, text in files.items()}


def test_a_header_that_a_plain_look_up_would_miss_has_its_whole_path(tmp_path):
    write(tmp_path, {"first/b.h": "//1", "second/a.h": '#include "b.h"', "second/b.h": "//2"})
    headers = expand('#include "a.h"', "", [tmp_path / "first", tmp_path / "second"]).headers
    assert headers.keys() == {"a.h", str(tmp_path / "second/b.h")}


@pytest.mark.parametrize(
    ("text", "files", "value"),
    [
        ('#include "a.h"\n#include "a.h"', {"a.h": '#pragma once\n#include "a.h"\nenum { VALUE = 3 };'}, 3),
        ('enum { VALUE = 0\n#include "a.h"\n#include "a.h"\n};', {"a.h": "+ 2"}, 4),
        ('#if 0\n#include "a.h"\n#endif\n#include "a.h"', {"a.h": "#pragma once\nenum { VALUE = 5 };"}, 5),
        (
            'enum { VALUE = 0\n#include "a.h"\n#include "a.h"\n#undef A_H\n#include "a.h"\n};',
            {"a.h": "#ifndef A_H\n#define A_H\n+ 3\n#endif"},
            6,
        ),
        (
            '#define A_H\n#include "a.h"\n#include "b.h"',
            {
                "a.h": '#ifndef A_H\n#define A_H\n#include "b.h"\n#endif',
                "b.h": "#pragma once\n#define VALUE 7",
            },
            7,
        ),
        (
            '#include "a.h"',
            {"a.h": '#ifdef AGAIN\n#define VALUE 8\n#else\n#define AGAIN\n#include "a.h"\n#endif'},
            8,
        ),
        ('/* c */ %: /* c\n*/ inc\\\nlude "a.h" /* open\n*/', {"a.h": "#define VALUE 9 // no end"}, 9),
        ('#if __has_include("a.h")\n#define VALUE 10\n#endif', {"a.h": ""}, 10),
        (
            '#include "lib/a.h"',
            {"lib/a.h": '\ufeff#include "b.h"\r\n', "lib/b.h": "#define VALUE 11\r\n"},
            11,
        ),
    ],
)
def test_the_code_builds_as_the_files_would(worker, tmp_path, text, files, value):
    on_disk = expand(text + ASK, "", write(tmp_path, files))
    assert on_disk == expand(text + ASK, in_memory=files)
    assert value_of(worker, on_disk.code) == value


def test_a_header_named_by_a_macro_follows_the_branch_that_defined_it(worker):
    text = '#ifdef cl_other\n#define NAME "one.h"\n#else\n#define NAME <two.h>\n#endif\n#include NAME'
    expanded = expand(text + ASK, in_memory=VALUES)
    assert expanded.headers.keys() == {"one.h", "two.h"}
    assert [value_of(worker, expanded.code, options) for options in ("-Dcl_other", "")] == [1, 2]


@pytest.mark.parametrize(
    ("include", "variants"),
    [
        ("#include QUOTE(NAME)", ["-DNAME=one.h", "-DNAME=two.h"]),
        ("#define JOIN(a) n##a.h\n#define FILE(a) JOIN(a)\n#include QUOTE(FILE(N))", ["-DN=1", "-DN=2"]),
        (
            '#define FILE_1 "one.h"\n#define FILE_2 "two.h"\n#define JOIN(a) FILE_##a\n'
            "#define PICK(a) JOIN(a)\n#include PICK(N)",
            ["-DN=1", "-DN=2"],
        ),
    ],
)
def test_a_header_named_by_a_variant_follows_the_variant(worker, driver, include, variants):
    code = expand(QUOTE + include + ASK, variants=variants, in_memory=VALUES).code
    assert [value_of(worker, code, options) for options in variants] == [1, 2]
    for ask in (driver, None):
        assert read_kernels([Unit(code, variants[1])], ask)["ask"].verdict == "independent"


def test_variants_that_cannot_be_told_apart_are_refused():
    with pytest.raises(TunerError, match="NAME names a header"):
        expand(QUOTE + "#include QUOTE(NAME)", variants=["-DNAME=a.h", "-DNAME=a.cl"])


def test_a_reason_gives_the_users_file_and_line():
    files = {
        "long.h": "\n" * 50,
        "lib/tile.h": '#include "long.h"\nint lane(void) { return get_local_id(0); }',
    }
    before = '#if 0\n#include "long.h"\n#endif\n#include "lib/tile.h"'
    in_header, in_source = (
        read(expand(kernel_of(body, before), in_memory=files).code)
        for body in ("*out = lane();", "barrier(0);")
    )
    assert (in_header.reason, in_header.line) == ("it uses get_local_id at line 2 of lib/tile.h", 2)
    assert (in_source.reason, in_source.line) == ("it calls barrier at line 5", 5)


def test_guarded_headers_that_all_include_each_other_are_put_in_once():
    everything = "".join(f'#include "{number}.h"\n' for number in range(12))
    files = {f"{n}.h": f"#ifndef H{n}\n#define H{n}\n{everything}int body;\n#endif\n" for n in range(12)}
    assert expand(everything, in_memory=files).code.count("int body;") == 12


pieces = st.sampled_from(
    [*'\n\n\n\\"<>()#, é\0', "/*", "*/", "#include ", '"a.h"', "#if ", "#ifdef ", "#else", "#elif ", "#endif",
     "#define ", "#undef ", "A", "##", "defined", "kernel void k(", "int a", "){", "}", "get_local_id(0)"]
)  # fmt: skip


@given(st.lists(pieces, max_size=25).map("".join), st.lists(pieces, max_size=8).map("".join))
def test_any_text_is_read_without_a_crash(text, header):
    expanded = expand(text, in_memory={"a.h": header})
    assert expanded.headers or expanded.code == text
    assert read_kernels([Unit(expanded.code, "")], None).keys() <= {"k"}
