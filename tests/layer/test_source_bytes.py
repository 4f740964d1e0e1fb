"""Source, headers and options are bytes, and need not be UTF-8."""

from pathlib import Path

from tests.layer.helpers import launches_in

PROGRAM = r"""
program = cl._cl._Program(context, open("k.cl", "rb").read())
program._build(options=b"-I. -DLETTER=\"\xe4\"", devices=None)
x = numbers(2)
cl.Kernel(program, "k")(queue, (2,), None, x)
show(x)
"""
KERNEL = b'constant uchar text[] = WORD;\nkernel void k(global int *x) { x[0] = text[0], x[1] = "\xfc"[0]; }'


def as_bytes(text):
    return text.encode(errors="surrogateescape")


def test_latin_1_source_and_options_reach_the_tuner(lwstune, script):
    source = b'#define WORD "\xe9"\n' + KERNEL
    Path("k.cl").write_bytes(source)
    command = script(PROGRAM)
    lwstune("capture", "-o", "cap", "--", *command)
    [launch] = launches_in()
    assert as_bytes(launch.code) == source and b'"\xe4"' in as_bytes(launch.options)


def test_a_latin_1_header_reaches_the_tuner(lwstune, script):
    Path("word.h").write_bytes(b'#define WORD "\xe9"\n')
    Path("k.cl").write_bytes(b'#include "word.h"\n' + KERNEL)
    lwstune("capture", "-o", "cap", "--", *script(PROGRAM))
    [launch] = launches_in()
    assert b'"\xe9"' in as_bytes(launch.code) and b'"\xfc"' in as_bytes(launch.code)
