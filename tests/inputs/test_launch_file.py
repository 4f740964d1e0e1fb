import json
import re
import shutil
import tomllib
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.own_kernels import SCALE, SLOW_ALONE, write_launch
from tuner import Table
from tuner.clsource import check_arguments, read_launch
from tuner.inputs.launchfile.reader import read_argument
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure.task import MeasureTask
from tuner.model.arguments import Buffer, Image, LocalArg, Random
from tuner.model.config import NO_MACROS, Config
from tuner.model.options import exact_hash
from tuner.support.errors import TunerError

EVERYTHING = """
#include "lib/gain.h"
kernel void k(read_only image2d_t flat, read_only image3d_t deep, sampler_t how, write_only image2d_t out,
              global const int *index, global const float4 *table, float3 tint, local float *mine,
              local uint *fixed, uchar shift) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    const int lid = get_local_id(1) * get_local_size(0) + get_local_id(0);
    mine[lid] = table[index[at.x]].x + shift;
    float4 value = read_imagef(flat, how, at) + read_imagef(deep, how, (int4)(at, 1, 0));
    write_imagef(out, at, GAIN * value * (float4)(tint, mine[lid]) + DEPENDENT * lid);
}
"""
EVERYTHING_FILE = """
[[launch]]
source = "src/k.cl"
kernel = "k"
options = "-I headers -DDEPENDENT=%d"
global = [16, 8]
offset = [2, 0]
local = [2, 2]
args = [
  { image = "rgba", dtype = "uint8", normalized = true, shape = [8, 18] },
  { image = "r", file = "deep.npy" },
  { sampler = "nearest", addressing = "clamp" },
  { image = "rgba", dtype = "float32", shape = [8, 18], fill = "zeros" },
  { dtype = "int32", shape = 18, range = [0, 5] },
  { dtype = "float4", shape = [5] },
  { dtype = "float32", value = [1, 0.5, 2] },
  { local_bytes_per_item = 4 },
  { local_bytes = 2 },
  { dtype = "uchar", value = 3 },
]
"""


def read(path):
    return LaunchSource(Selection(str(path)), print).launches(None)


def argument(text, folder=None):
    return read_argument(tomllib.loads(f"a = {text}")["a"], folder)


@pytest.mark.parametrize("dependent", [0, 1])
def test_every_kind_of_argument_runs_and_an_image_output_is_checked(worker, tmp_path, dependent):
    for name, text in {
        "src/k.cl": EVERYTHING,
        "headers/lib/gain.h": "#define GAIN 2.0f",
        "k.toml": EVERYTHING_FILE % dependent,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "deep.npy", np.ones((3, 8, 18), np.float32))
    (launch,) = read(tmp_path / "k.toml")
    with worker.evaluator(MeasureTask(launch)) as evaluator:
        assert evaluator.setup.unverifiable is None
        failure = evaluator.check(Config((8, 4)))
    assert (failure and failure.reason) == ("the output in argument 4 differs" if dependent else None)


def test_a_file_saved_on_windows_gives_the_same_launch(tmp_path):
    file = write_launch(tmp_path, SCALE)
    facts = attrgetter("config_id", "code", "source_hash", "setup_hash", "inputs")
    clean = facts(*read(file))
    for path in (file, tmp_path / "k.cl"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert facts(*read(file)) == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Local = [4]", "unknown key 'Local'; did you mean 'local'?"),
        ("global_size = [4]", "did you mean 'global'?"),
        ("local = [4, 4]", "local must have 1 values"),
        ("local = [0]", "Expected `int` >= 1 at `local[0]`"),
        ('pad = "yes"', "Expected `bool`"),
        ('options = "-DV=1"\nmacros.V = [1, 2]', "V is given twice"),
        ("macros.V = { values = [1, 2], divides_axis = 1 }", "divides_axis of V"),
        ('macros.V = ["1 -DW"]', "the macro V has the value '1 -DW'"),
        ('restrictions = ["W > 1"]', "unknown name W"),
        ("""restrictions = ["__import__('os').system('true')"]""", "may call only"),
        ("local_sizes = [[4, 4]]", "each of local_sizes must have 1 values"),
    ],
)
def test_a_bad_key_is_refused_with_its_file_and_place(tmp_path, line, message):
    with pytest.raises(TunerError, match=rf"k\.toml, launch 1: .*{re.escape(message)}"):
        read(write_launch(tmp_path, SCALE, line))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{ dtype = "float33", shape = [1] }', "unknown dtype"),
        ('{ dtype = "int32" }', "needs dtype and shape"),
        ('{ dtype = "int32", value = 1.5 }', "1.5 is not a value of int32"),
        ('{ dtype = "uint8", value = 256 }', "256 is not a value of uint8"),
        ('{ dtype = "float4", value = [1, 2] }', "2 values"),
        ('{ dtype = "int32", shape = 4, range = [3, 3] }', "low must be the smaller"),
        ('{ dtype = "int32", shape = 4, fill = "zeros", range = [0, 3] }', "only one of"),
        ('{ image = "rgb", dtype = "uint8", shape = [2, 2] }', "unknown channel order"),
        ('{ image = "r", dtype = "float64", shape = [2, 2] }', "no image of float64"),
        ('{ file = "absent.npy" }', "cannot read"),
        ('{ file = "text.npy" }', "not a .npy file"),
        ('{ file = "a.npy", dtype = "float32" }', "holds int32, not float32"),
        ('{ file = "a.npy", shape = [7] }', "has the shape"),
        ('{ file = "dates.npy" }', "no type for a field of datetime64"),
        ('{ image = "r", dtype = "uint8", shape = [2], array = true }', "an image's shape"),
        ('{ image = "r", dtype = "uint8", shape = [2, 2], buffer = true }', "an image's shape"),
        ('{ fields = [{ dtype = "int" }] }', "field 1: a structure by value needs a value"),
        ('{ fields = [{ dtype = "char", value = 300 }] }', "300 is not a value of int8"),
        ('{ fields = [{ dtype = "int2", value = [1, 2, 3] }] }', "whole elements of int2"),
        ('{ size = 2, fields = [{ dtype = "int", value = 1 }] }', "end at byte 4"),
        ('{ shape = [99999, 99999], fields = [{ dtype = "int" }] }', "must come from a .npy file"),
    ],
)
def test_a_bad_argument_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "text.npy").write_text("1, 2, 3")
    np.save(tmp_path / "a.npy", np.zeros(6, np.int32))
    np.save(tmp_path / "dates.npy", np.zeros(6, [("day", "M8[D]")]))
    with pytest.raises(TunerError, match=message):
        argument(text, tmp_path)


def test_an_array_in_any_order_is_read_in_the_order_of_its_indices(tmp_path):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    np.save(tmp_path / "a.npy", np.asfortranarray(array.astype(">i4")))
    assert argument('{ file = "a.npy" }', tmp_path) == Buffer("int32", 6, array.tobytes())


def test_a_structure_is_laid_out_as_opencl_c_does_it():
    fields = (
        '{ dtype = "char", value = 1 }, { dtype = "short3", value = 2 }, { dtype = "uchar", value = [3, 4] }'
    )
    natural = bytes([1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 2, 0, 2, 0, 0, 0, 3, 4, 0, 0, 0, 0, 0, 0])
    assert argument(f"{{ fields = [{fields}] }}").data == natural
    assert argument('{ size = 5, fields = [{ dtype = "int", value = 7, offset = 1 }] }').data == b"\0\7\0\0\0"


def test_each_field_of_a_buffer_of_structures_has_its_own_filling():
    fields = (
        '{ dtype = "int", range = [5, 7] }, { dtype = "float", count = 2 }, { dtype = "uchar", fill = 9 }'
    )
    buffer = argument(f"{{ shape = [10, 10], fields = [{fields}] }}")
    records = np.frombuffer(buffer.contents, np.dtype([("i", "i4"), ("f", "f4", 2), ("b", "u1")], align=True))
    assert (len(records), set(records["i"]), set(records["b"])) == (100, {5, 6}, {9})
    assert 0 <= records["f"].min() < 0.1 < 0.9 < records["f"].max() <= 1


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        ("c8", "float32"),
        (">c16", "float64"),
        ([("a", ">f4"), ("b", "f4", 2)], "float32"),
        ("f4, >i2", "uint8"),
    ],
)
def test_records_and_complex_numbers_come_from_a_file_byte_for_byte(tmp_path, stored, dtype):
    array = np.arange(6).reshape(2, 3).astype(stored)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    buffer = argument('{ file = "a.npy", shape = [2, 3] }', tmp_path)
    native = array.astype(array.dtype.newbyteorder("="))
    assert (buffer.dtype, buffer.contents, buffer.record_bytes) == (dtype, native.tobytes(), array.itemsize)


@pytest.mark.parametrize(
    ("lines", "args", "vouched"),
    [
        ([], "[{ local_bytes = 4 }]", False),
        ([], "[{ local_bytes_per_item = 4 }]", True),
        (["any_size = true"], "[]", True),
        (["local = [4]", 'local_macros = ["X"]'], "[]", True),
        (["local_sizes = [4, 8]"], "[]", False),
        (['restrictions = ["local_x > 2"]'], "[]", True),
        (["macros.V = [1, 2]"], "[]", False),
    ],
)
def test_the_ways_to_vouch(tmp_path, lines, args, vouched):
    assert read(write_launch(tmp_path, SCALE, *lines, args=args))[0].is_vouched == vouched


def test_a_launch_keeps_its_text_and_tells_its_headers(tmp_path):
    (tmp_path / "my parts").mkdir()
    (tmp_path / "my parts/gain.h").write_text("#define GAIN 2")
    text = f"#include <gain.h>\n{SCALE}"
    (launch,) = read(write_launch(tmp_path, text, r"options = '-I my\ parts -DX'"))
    assert (launch.unexpanded, list(launch.headers), launch.options) == (text, ["gain.h"], "-DX")
    assert "#define GAIN 2" in launch.code


def test_ids_and_hashes_are_those_of_the_first_release(tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    (tmp_path / "blur.cl").write_bytes((examples / "blur.cl").read_bytes())
    # That release's example gave no tolerance.
    (tmp_path / "blur.toml").write_text((examples / "blur.toml").read_text().replace("rtol = 1e-5", ""))
    (launch,) = read(tmp_path / "blur.toml")
    assert (launch.config_id, launch.setup_hash, exact_hash(launch.source_hash)) == (
        "blur_1080p",
        "fbe0c3f4684d3c14",
        "49e55197b26d1b25",
    )


def test_a_file_with_divides_axis_keeps_its_derived_id_and_its_hash(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "transpose.toml"
    file.write_text(file.read_text().replace("config_id", "# config_id"))
    (launch,) = read(file)
    assert (launch.config_id, launch.setup_hash) == ("transpose_2048x2048_40c20953", "c940675821fc8153")
    assert list(launch.variants.values()) == [(2048, 2048), (2048, 512), (2048, 256)]


@given(st.sampled_from(["int8", "uint16", "int64", "float32"]), st.integers(0, 60), st.integers(1, 60))
def test_a_range_asks_for_random_data(dtype, low, span):
    buffer = argument(f'{{ dtype = "{dtype}", shape = [10, 30], range = [{low}, {low + span}] }}')
    assert buffer == Buffer(dtype, 300, Random(low, low + span))


values = st.recursive(
    st.integers()
    | st.floats()
    | st.booleans()
    | st.sampled_from(["int8", "float4", "zeros", "r", "nearest"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=3,
)
keys = st.sampled_from(
    ["dtype", "shape", "value", "fill", "range", "image", "sampler", "local_bytes", "count"]
)


@given(st.dictionaries(keys, values, max_size=3), st.sampled_from(["int32", "float16"]))
def test_any_argument_is_read_or_refused_cleanly(table, dtype):
    plain = {"dtype": dtype} | table
    for form in (plain, {"fields": [plain]}, {"fields": [plain], "shape": 3}):
        try:
            result = read_argument(form, None)
        except TunerError as error:
            assert str(error)
        else:
            assert isinstance(result, Buffer | Image | LocalArg) or result.data


@pytest.mark.parametrize(
    ("code", "args", "message"),
    [
        (SCALE, '[{ dtype = "float32", shape = [N] }]', "takes 2 arguments, but 1 are given"),
        (
            SCALE,
            '[{ dtype = "int32", shape = [N] }, { dtype = "float32", shape = [N] }]',
            r"argument 1 \(x\)",
        ),
        (SCALE, '[{ dtype = "float32", shape = [N] }, { dtype = "int64", value = 1 }]', r"argument 2 \(y\)"),
        ("typedef int count; kernel void k(count n) {}", '[{ dtype = "float32", value = 1 }]', "scalar int"),
        (
            "kernel void k(int n) { undeclared = 1; }",
            '[{ dtype = "int", value = 1 }]',
            "(?s)build failed.*undeclared",
        ),
        ("kernel void other(int n) {}", "[]", "no kernel 'k'; its kernels: other"),
    ],
)
def test_a_launch_that_does_not_fit_its_kernel_is_refused(worker, tmp_path, code, args, message):
    (launch,) = read(write_launch(tmp_path, code, args=args))
    with pytest.raises(TunerError, match=message):
        check_arguments(read_launch(launch, NO_MACROS, None).parameters, launch.inputs)
        with worker.evaluator(MeasureTask(launch)):
            pass


def test_derived_ids_tell_launches_apart_and_survive_an_edit_of_the_source(tmp_path):
    write_launch(tmp_path, SCALE)
    file = write_launch(tmp_path, SCALE, 'options = "-DX"')
    file.write_text(file.read_text().replace('config_id = "k"', ""))
    before = read(file)
    (tmp_path / "k.cl").write_text(SLOW_ALONE)
    after = read(file)
    assert before[0].config_id.startswith("k_256_")
    assert before[0].config_id == after[0].config_id != after[1].config_id
    assert before[0].source_hash != after[0].source_hash


def test_an_edit_of_the_data_the_tolerance_or_the_choices_calls_for_a_new_tuning(tmp_path):
    file = write_launch(tmp_path, SCALE)
    text, hashes = file.read_text(), set()
    for edited in (text, text.replace("zeros", "ones"), text + "rtol = 0", text + "macros.V = [1, 2]"):
        for spelling in (edited, f"# a comment\n{edited}"):
            file.write_text(spelling)
            hashes.add(read(file)[0].setup_hash)
    assert len(hashes) == 4


def test_macros_are_tuned_with_the_size_and_python_can_ask_for_them(found, lwstune, tmp_path):
    code = """kernel void k(global const float *x, global float *y) {
        volatile int waste = 0;
        for (int n = 0; n < (PER == 1 ? 3000 : 1); n++) waste += n;
        const int first = (get_group_id(0) * GROUP + get_local_id(0)) * PER;
        for (int i = first; i < first + PER; i++) y[i] = x[i];
    }"""
    lines = ["local = [8]", 'local_macros = ["GROUP"]', "macros.PER = { values = [1, 4], divides_axis = 0 }"]
    lwstune("tune", write_launch(tmp_path, code, *lines, size=4096), "--table", "t.json", "--mode", "rapid")
    entry = Table.load(tmp_path / "t.json").get(found.handle, "k")
    assert entry.global_size == (1024,)
    assert entry.build_options == f"-DPER=4 -DGROUP={entry.lws[0]}"


def test_init_writes_a_file_that_tunes_and_never_overwrites(found, lwstune, tmp_path):
    (tmp_path / "my kernel.cl").write_text(
        """kernel void scale(global uchar4 *in, global float *out, int count, float2 by, local int *t) {
            if (get_global_id(0) < count) out[get_global_id(0)] = in[get_global_id(0)].x * by.y;
        }"""
    )
    lwstune("init", "my kernel.cl")
    (entry,) = json.loads(lwstune("tune", "my kernel.toml", "--mode", "rapid", "--json").stdout)
    assert entry["kernel"] == "scale"
    assert not [note for note in entry["notes"] if "proves nothing" in note or "past the end" in note]
    assert "exists" in lwstune("init", "my kernel.cl", code=1).stderr


AWKWARD = """
#include <parts.h>
typedef struct { char tag; float3 at; int8 many; struct { short a, b; } pairs[2];
                 union { int i; float f; }; } Cell;
typedef struct __attribute__((packed)) { uchar flag; float gain; } Packed;
kernel void k(global Cell *cells, Cell like, Packed packed, global TYPE *out, global void *any,
              read_only image1d_t row, read_only image1d_array_t rows, read_only image1d_buffer_t kept,
              read_only image2d_array_t layers, read_only image3d_t volume) {
    const int i = get_global_id(0);
    out[i] = cells[i].at.z + like.many.s7 + like.pairs[1].b + packed.gain + read_imagef(row, i).x
        + read_imagef(rows, (int2)0).x + read_imagef(kept, i).x + read_imagef(layers, (int4)0).x;
}
kernel void tiled(global int *out, local int *tile) { tile[get_local_id(0)] = *out; }
kernel void deep(read_only image2d_depth_t flat, read_only image2d_array_depth_t layers) {}
"""


def test_init_writes_what_the_compiler_sees_and_the_driver_takes(worker, lwstune, tmp_path):
    for folder in ("my lib", "out"):
        (tmp_path / folder).mkdir()
    (tmp_path / "my lib/parts.h").write_text("")
    (tmp_path / "k.cl").write_text(AWKWARD)
    assert "--options" in lwstune("init", "k.cl", "--kernel", "k", code=1).stderr
    lwstune("init", "k.cl", "-o", "out/k.toml", '--options=-I "my lib" -DTYPE=float -cl-std=CL2.0')
    launches = read(tmp_path / "out/k.toml")
    for launch in launches:
        check_arguments(read_launch(launch, NO_MACROS, None).parameters, launch.inputs)
    assert [(launch.kernel, launch.any_size) for launch in launches] == [
        ("k", False),
        ("tiled", False),
        ("deep", False),
    ]
    text = (tmp_path / "out/k.toml").read_text()
    assert "# k is independent" in text
    assert "# tiled is dependent: it uses local memory tile at line 13." in text
    assert text.count("# any_size = true") == 1
    with worker.evaluator(MeasureTask(launches[0])) as evaluator:
        assert (evaluator.setup.unverifiable, evaluator.check(Config((8,)))) == (None, None)
