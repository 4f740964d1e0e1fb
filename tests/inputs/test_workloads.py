import json
import re

import pytest

from tests.ops.variant_cases import kernel_names
from tuner import TunerError
from tuner.inputs.workloads import bundled_names, load_workload
from tuner.model.target import Target, parse_target

GPU = Target("generic")
NO_DEVICE = {"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": "/nonexistent"}
LAYER = '[[layer]]\nop = "depthwise_conv2d"\ninput = [8, 14, 14]\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, **settings):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return load_workload(str(tmp_path / "mine.toml"), GPU, **settings)

    return from_text


def test_the_bundled_workloads_launch_every_usual_kernel():
    assert bundled_names() == ["inception-v3", "mnasnet", "mobilenet-v1", "mobilenet-v2", "vgg16"]
    loaded = (
        load_workload(name, GPU, layout=layout) for name in bundled_names() for layout in ("nchw", "nhwc")
    )
    im2col = {f"depthwise_{name}" for name in ("im2col", "weights_reshape", "gemv", "vector_to_tensor")}
    on_request = {*im2col, "concatenate_x8"}
    assert {launch.kernel for launches in loaded for launch in launches} == kernel_names() - on_request


@pytest.mark.parametrize(("name", "layers", "programs"), [("mobilenet-v1", 13, 2), ("mobilenet-v2", 17, 2)])
def test_repeated_layers_are_counted_and_share_programs(name, layers, programs):
    launches = load_workload(name, GPU)
    assert sum(launch.occurrences for launch in launches) == layers
    assert len({launch.source_hash for launch in launches}) == programs


def test_an_id_stands_for_one_launch_on_every_target():
    seen = {}
    for name in bundled_names():
        for batch, dtype, layout in [
            (1, "f32", "nchw"),
            (2, "f32", "nchw"),
            (1, "f16", "nchw"),
            (1, "f32", "nhwc"),
        ]:
            settings = {"batch": batch, "dtype": dtype, "layout": layout}
            ours, mali = (load_workload(name, target, **settings) for target in (GPU, parse_target("g71")))
            for launch in ours + mali:
                assert re.fullmatch(
                    r"(depthwise_conv2d|concatenate|col2im|fill_border|winograd)_\w+", launch.config_id
                )
                facts = launch.source_hash, launch.inputs
                assert seen.setdefault(launch.config_id, facts) == facts


def test_ids_are_stable():
    places = {"mobilenet-v1": [1], "mnasnet": [3], "inception-v3": [0, -1], "vgg16": [0, -1]}
    ids = [load_workload(name, GPU, batch=2)[place].config_id for name in places for place in places[name]]
    assert ids == [
        "depthwise_conv2d_3x3_nchw_f32_n2_c64_h112_w112_m1_s2x2_p0x1x0x1_bias",
        "depthwise_conv2d_5x5_nchw_f32_n2_c72_h56_w56_m1_s2x2_p1x2x1x2_bias",
        "concatenate_depth_x4_f32_rows2_len78400_len78400_len117600_len39200",
        "col2im_f32_n2_c448_h8_w8_g1",
        "winograd_filter_transform_nchw_f32_k3x3_t4x4_in3_out64",
        "fill_border_constant_nchw_f32_n2_c512_h16_w16_b1x1x1x1",
    ]


@pytest.mark.parametrize(
    ("keys", "dtype", "config_id"),
    [
        ('filter = 5\nmethod = "IM2COL"', "f32", "5x5_im2col_nchw_f32_{}_s1x1_p0x0x0x0_bias"),
        ('padding = "Same"\nstride = 2', "f32", "3x3_nchw_f32_{}_s2x2_p0x1x0x1_bias"),
        ('padding = "same"\ndilation = [2, 3]', "f16", "3x3_nchw_f16_{}_s1x1_p2x2x3x3_d2x3_bias"),
        ('padding = "1"', "f32", "3x3_nchw_f32_{}_s1x1_p1x1x1x1_bias"),
        ("filter = [1, 3]\ndilation = [2, 1]", "f32", "1x3_nchw_f32_{}_s1x1_p0x0x0x0_bias"),
        ("per_channel = true", "f32", "3x3_nchw_f32_{}_s1x1_p0x0x0x0_bias"),
        ("per_channel = true", "int8", "3x3_nchw_qasymm8_signed_{}_s1x1_p0x0x0x0_bias_perchannel"),
    ],
)
def test_the_keys_of_a_depthwise_layer_reach_its_id(load, keys, dtype, config_id):
    wanted = "depthwise_conv2d_" + config_id.format("n1_c8_h14_w14_m1")
    assert load(LAYER + keys, dtype=dtype)[0].config_id == wanted


def test_options_override_the_file(load):
    text = 'batch = 4\ndtype = "f16"\nlayout = "nhwc"\n' + LAYER
    assert "_nhwc_f16_n4_" in load(text)[0].config_id
    assert "_nchw_qasymm8_n2_" in load(text, batch=2, dtype="QASYMM8", layout="NCHW")[0].config_id


def test_a_file_as_people_save_and_type_it_reads_the_same(load):
    typed = '\ufeff# mine\r\n\r\nDtype = "F32"\r\n[[Layer]]\r\n'
    typed += 'OP = "Depthwise_Conv2D "\r\ninput = [8, "14", 14.0]\r\n'
    assert load(typed) == load(LAYER)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", r"no \[\[layer\]\]"),
        ("[[layer]\n", "not valid TOML"),
        ("bach = 2\n" + LAYER, "unknown field `bach`"),
        ('dtype = "f64"\n' + LAYER, "mine.toml: data type f64"),
        (LAYER + "strides = 2\n", "layer 1: .*unknown field `strides`"),
        (LAYER + "stride = 2\nStride = 1\n", "letter case"),
        (LAYER + LAYER + 'name = "late"\nfilter = 15\n', r"layer 2 \(late\): the 15x15 filter"),
        (LAYER + "padding = [1, 1]\n", "top, bottom, left, right"),
        (LAYER + 'padding = "full"\n', "same, valid"),
        (LAYER + 'method = "fft"\n', "direct or im2col"),
        (LAYER + "dilation = 7\n", "dilated to 15x15"),
        (LAYER.replace("8, 14", "0, 14"), "input"),
        (LAYER.replace("8, 14", "99999999999, 14"), "too large"),
        (LAYER.replace("depthwise_conv2d", "conv"), "op must be one of depthwise_conv2d, concatenate"),
        ('[[layer]]\nop = "col2im"\noutput = [5, 2, 2]\ngroups = 2\n', "do not divide"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_cause(load, text, complaint):
    with pytest.raises(TunerError, match=complaint):
        load(text)


def test_suggest_gives_arms_table_with_no_device(lwstune):
    rows = json.loads(lwstune("suggest", "mobilenet-v1", "--target", "g71", "--json", env=NO_DEVICE).stdout)
    assert [row["lws"] for row in rows] == [[8, 5, 2]] * 4 + [[1, 5, 2]] * 4 + [[1, 1, 2]]
    assert rows[0]["global_size"] == [56, 112, 32]
    assert {row["origin"] for row in rows} == {"published"}
    assert {"config_id", "kernel", "rule"} < set(rows[0])


def test_suggest_without_a_target_says_which_device_it_asked(lwstune, found):
    result = lwstune("suggest", "mobilenet-v1", "--batch", 3)
    assert found.device.id.name in result.stderr
    assert result.stdout.count("_n3_") == 9


def test_suggest_explains_what_it_cannot_do(lwstune):
    assert "mobilenet-v2" in lwstune("suggest", "resnet", "--target", "g71", code=1).stderr
    assert "f32 or f16" in lwstune("suggest", "vgg16", "--target", "g71", "--dtype", "qasymm8", code=1).stderr


def test_a_printed_workload_can_be_saved_and_used(lwstune, load):
    assert "not the whole network" in lwstune("workloads", env=NO_DEVICE).stdout
    copy = load(lwstune("workloads", "mnasnet").stdout)
    assert [one.config_id for one in copy] == [one.config_id for one in load_workload("mnasnet", GPU)]
