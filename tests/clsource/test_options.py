import pytest

from tuner.model.options import (
    include_folders,
    is_same_program,
    source_hash,
    source_hashes,
    split_options,
    without_includes,
    without_macros,
)


def test_the_hash_ignores_spelling_but_not_meaning():
    plain = source_hash("a\nb\n", "-DX=1 -DY=2")
    assert source_hash("\ufeffa\r\nb", "-D Y=2  -DX=1 -I '/some where/cl'") == plain
    assert source_hash("a\nb", "-DX=1 -DY=3") != plain
    assert source_hash("a\nc", "-DX=1 -DY=2") != plain
    assert source_hash("", "-DX=1 -DX=2") != source_hash("", "-DX=2 -DX=1")


def test_macros_are_removed_only_if_their_values_match():
    assert without_macros("-DR=2 -D V=4", {"V": 4}) == "-DR=2"
    assert without_macros("-DR=2 -DV=44", {"V": 4}) is None


def test_an_include_folder_may_hold_spaces():
    options = r"""-I my\ parts -I"a b" -I 'c d' -I C:\lib\ -DX"""
    assert include_folders(options) == ["my parts", "a b", "c d", "C:\\lib\\"]
    assert without_includes(options) == "-DX"


def test_other_options_split_as_stored_hashes_assume():
    assert split_options(r"-DX=a\ b") == ["-DX=a\\", "b"]


def is_same(one, other, options=""):
    return is_same_program([source_hashes(one, options)], [source_hashes(other, options)])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a; // old\nb;", "// new\n\na; /* two\nlines */\n  b; // it's"),
        ("#define A 1 /* x */\nb", "#define A 1\r\nb"),
        ("a // goes on \\\nb\nc", "a\nc"),
        ("f('\"'); // x\"", "f('\"');"),
    ],
)
def test_comments_do_not_change_a_program(one, other):
    assert is_same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('printf("// a");', 'printf("// b");'),
        ('printf("\\" /* a */");', 'printf("\\" /* b */");'),
        ("a/**/b", "ab"),
        ("#define F/**/(x) x", "#define F(x) x"),
        ("#define A /*\n*/ b", "#define A\nb"),
        ("#if 0\nit's /*\n#endif\na\n// */", "#if 0\nit's /*\n#endif\nb\n// */"),
        ("/* *\\\n/ a /* */", "/* *\\\n/ b /* */"),
        ("#include <a//b.h>", "#include <a//c.h>"),
        ("// ??/\na", "// x\na"),
        ("x = __LINE__;", "// new\nx = __LINE__;"),
    ],
)
def test_what_only_looks_like_a_comment_does(one, other):
    assert not is_same(one, other)


def test_comments_count_where_a_header_or_an_option_asks_for_the_line():
    assert not is_same("x = HERE;", "// new\nx = HERE;", "-DHERE=__LINE__")
    header = source_hashes("#define HERE __LINE__", "")
    old, new = ([source_hashes(text, ""), header] for text in ("x = HERE;", "// new\nx = HERE;"))
    assert is_same_program(old, old) and not is_same_program(old, new)


def test_the_hash_of_the_very_text_is_enough_to_know_it():
    assert is_same_program([source_hash("a // x", "")], [source_hashes("a // x", "")])
    assert not is_same_program([source_hash("a // x", "")], [source_hashes("b // x", "")])
