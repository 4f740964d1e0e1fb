"""Restrictions, expressions, listed sizes and expected outputs in a launch file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.own_kernels import SCALE, write_launch
from tuner.inputs.selection import LaunchSource, Selection
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.support.errors import TunerError

EXPECTING = '[{ file = "x.npy" }, { dtype = "float32", shape = [N], fill = "zeros", expect = "y.npy" }]'


def read(path):
    (launch,) = LaunchSource(Selection(str(path)), print).launches(None)
    return launch


def test_the_space_is_what_the_file_says(tmp_path):
    lines = [
        'macros = { PER = [1, 2, 4], GAIN = [0.5, 1e-3], TYPE = ["float", "half"] }',
        """restrictions = ["local_x * PER <= 16", "TYPE == 'float' or PER == 4"]""",
        "local_sizes = [4, [8]]",
    ]
    file = write_launch(tmp_path, SCALE, *lines)
    file.write_text(file.read_text().replace("global = [256]", 'global = ["256 // PER + local_x"]'))
    launch = read(file)
    last = launch.variant_with({"PER": 4, "GAIN": 0.001, "TYPE": "half"})
    assert (len(launch.variants), launch.baseline) == (8, (4,))
    assert [launch.allows(Config((side,), last)) for side in (2, 4, 8)] == [False, True, False]
    assert launch.global_size_for(Config((4,), last)) == (68,)


def test_a_million_combinations_are_read_and_a_hundred_million_refused(tmp_path):
    lines = [f"macros.{name} = {list(range(100))}" for name in "ABCD"]
    assert len(read(write_launch(tmp_path, SCALE, *lines[:3], 'restrictions = ["A == B"]')).variants) == 10**4
    with pytest.raises(TunerError, match="100,000,000 combinations"):
        read(write_launch(tmp_path, SCALE, *lines, file="more.toml"))


def test_each_new_key_and_the_expected_data_are_in_the_setup_hash(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(256, np.float32))
    np.save(tmp_path / "y.npy", np.ones(256))
    file = write_launch(tmp_path, SCALE, "macros.V = [1, 2]", args=EXPECTING)
    text = file.read_text()
    edits = [
        text.replace(', expect = "y.npy"', ""),
        text.replace('"x.npy"', '"x.npy", scratch = true'),
        text.replace("global = [256]", 'global = ["256 // V"]'),
        text.replace("global = [256]", 'global = ["256 * V"]'),
        text + 'restrictions = ["V > 0"]',
        text + 'restrictions = ["V < 2"]',
        text + "local_sizes = [4]",
        text + "local_sizes = [4, 8]",
        text,
    ]
    hashes = set()
    for edited in edits:
        file.write_text(edited)
        hashes.add(read(file).setup_hash)
    np.save(tmp_path / "y.npy", np.zeros(256))
    assert len({*hashes, read(file).setup_hash}) == len(edits) + 1


@pytest.mark.parametrize(
    "argument",
    [
        'dtype = "float4", shape = [2]',
        'image = "rgba", dtype = "float32", shape = [1, 2]',
        'shape = 4, fields = [{ dtype = "float", count = 2 }]',
    ],
)
def test_an_expected_output_takes_its_arguments_type(tmp_path, argument):
    np.save(tmp_path / "y.npy", np.asfortranarray(np.arange(8, dtype=">f8").reshape(2, 4)))
    file = write_launch(tmp_path, SCALE, args=f'[{{ local_bytes = 4 }}, {{ {argument}, expect = "y.npy" }}]')
    assert read(file).answer == {1: np.arange(8, dtype=np.float32).tobytes()}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ('dtype = "int", shape = 3, expect = "absent.npy"', "cannot read"),
        ('dtype = "int", shape = 4, expect = "y.npy"', "holds 3 values of float64, but its argument holds 4"),
        ('dtype = "int", shape = 3, expect = "y.npy"', "0.5, which is not a value of int32"),
        ('dtype = "int", shape = 3, expect = 7', "Expected `str`"),
        (
            'dtype = "double", shape = 3, expect = "y.npy", scratch = true',
            "without `expect` can be `scratch`",
        ),
        ('dtype = "int", value = 3, expect = "y.npy"', "unknown key 'expect'"),
        ('fields = [{ dtype = "int", value = 3 }], expect = "y.npy"', "only a buffer or an image"),
    ],
)
def test_an_expected_output_that_does_not_fit_is_refused(tmp_path, argument, message):
    np.save(tmp_path / "y.npy", np.array([0, 0.5, 1]))
    with pytest.raises(TunerError, match=f"argument 1: .*{message}"):
        read(write_launch(tmp_path, SCALE, args=f"[{{ {argument} }}]"))


def test_the_expected_output_rules_and_failed_builds_show_their_logs_on_request(found, lwstune, tmp_path):
    # FORM 1 is quick and wrong, and only FORM 3 is quick and right.
    code = """kernel void k(global const float *x, global float *y) {
    #if FORM == 2
    #error the first complaint
    #error the second complaint
    #endif
        volatile int waste = 0;
        for (int n = 0; n < (FORM == 0 ? 20000 : FORM == 3 ? 500 : 0); n++) waste += n;
        y[get_global_id(0)] = (FORM == 1 ? 3 : 2) * x[get_global_id(0)];
    }"""
    np.save(tmp_path / "x.npy", np.ones(256, np.float32))
    np.save(tmp_path / "y.npy", np.full(256, 2))
    file = write_launch(tmp_path, code, "macros.FORM = [0, 1, 2, 3]", "local_sizes = [8]", args=EXPECTING)
    quiet = lwstune("tune", file, "--table", "t.json")
    assert "the second complaint" not in quiet.stdout + quiet.stderr
    asked = lwstune("tune", file, "--table", "t.json", "--build-logs", "--json")
    (entry,) = json.loads(asked.stdout)
    assert (entry["macros"], entry["lws"], entry["wall_s"]) == ({"FORM": 3}, [8], None)
    assert "k does not build with -DFORM=2:" in asked.stderr
    assert "the second complaint" in asked.stderr
    np.save(tmp_path / "y.npy", np.full(256, 5))
    assert "is wrong" in lwstune("tune", file, "--table", "t.json", code=1).stderr


def test_the_example_product_is_right_at_every_kind_of_tile(worker, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "product.toml"
    file.write_text(file.read_text().replace("1024", "37"))
    launch = read(file)
    with worker.evaluator(MeasureTask(launch)) as evaluator:
        assert evaluator.setup.unverifiable is None
        for lws, rows, columns in [((4, 1), 4, 8), ((16, 8), 2, 1), ((32, 4), 8, 2)]:
            candidate = Config(lws, launch.variant_with({"ROWS": rows, "COLUMNS": columns}))
            assert (launch.allows(candidate), evaluator.check(candidate)) == (True, None)
    assert not launch.allows(launch.at((16, 8)))


@pytest.mark.parametrize(("rule", "vouches"), [("V > 0", False), ("local_x * V < 64", True)])
def test_only_a_restriction_that_names_the_size_vouches(tmp_path, rule, vouches):
    file = write_launch(tmp_path, SCALE, "macros.V = [1, 2]", f'restrictions = ["{rule}"]')
    assert read(file).is_vouched == vouches


def test_a_buffer_beside_an_expected_one_may_be_scratch(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(256, np.float32))
    np.save(tmp_path / "y.npy", np.ones(256))
    args = EXPECTING.replace('"x.npy"', '"x.npy", scratch = true')
    assert read(write_launch(tmp_path, SCALE, args=args)).scratch == {0}
