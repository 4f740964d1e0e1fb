"""What `lwstune init` guesses for kernels as people write them."""

import tomllib

import pytest

from tuner.inputs.selection import LaunchSource, Selection
from tuner.tuning.safety import SizeSafety

KERNELS = {
    "byte offsets": """kernel void k(global float *in, ulong offset_in, global float *out, ulong offsetd) {
        out = (global float *)((global char *)out + offsetd);
        out[get_global_id(0)] = 1 - *(global float *)((global char *)(in + get_global_id(0)) + offset_in);
    }""",
    "tensors of bytes": """kernel void k(global char *src, global char *dst, int ne0, int ne1, int ne2,
                                         ulong nb0, ulong nb1, ulong nb2) {
        const ulong row = get_group_id(1) * nb2 + get_group_id(0) * nb1;
        for (int i = get_local_id(0); i < ne0; i += get_local_size(0))
            *(global float *)(dst + row + i * nb0) = -*(global float *)(src + row + i * nb0);
    }""",
    "a row for each group": """kernel void k(global char *rows, ulong nb1, int ne0) {
        for (int i = get_local_id(0); i < ne0; i += get_local_size(0))
            ((global float *)(rows + get_group_id(0) * nb1))[i] += 1;
    }""",
    "many outputs for each item": """kernel void k(global const uchar *packed, global float *out) {
        for (int i = 0; i < 32; i++) out[32 * get_global_id(0) + i] = packed[16 * get_global_id(0) + i / 2];
    }""",
    "a column for each item": """kernel void k(global float4 *image, int width, int height) {
        for (int y = 1; y < height; y++) image[y * width + get_global_id(0)] += 1;
    }""",
    "a tile in local memory": """
    kernel void k(global float4 *image, int width, int blocksize, local float4 *tile) {
        const int x = get_local_id(0), y = get_local_id(1), at = get_global_id(1) * width + get_global_id(0);
        tile[y * (blocksize + 1) + x] = image[at];
        barrier(CLK_LOCAL_MEM_FENCE);
        image[at] = tile[x * (blocksize + 1) + y];
    }""",
    "a row in local memory": """
    kernel void k(global float *x, constant float *taps, int count, local float *row) {
        for (int i = get_local_id(0); i < count; i += get_local_size(0)) row[i] = taps[i % 9];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_id(0)] += row[count - 1];
    }""",
}


@pytest.fixture
def written(lwstune, tmp_path):
    def write(code, *options):
        (tmp_path / "k.cl").write_text(code)
        (tmp_path / "k.toml").unlink(missing_ok=True)
        lwstune("init", "k.cl", *options)
        text = (tmp_path / "k.toml").read_text()
        return tomllib.loads(text)["launch"][0], text.replace("\n# ", " ")

    return write


@pytest.mark.parametrize("kind", KERNELS)
def test_the_file_runs_as_written_and_stays_inside_its_memory(worker, written, tmp_path, kind):
    written(KERNELS[kind])
    (launch,) = LaunchSource(Selection(str(tmp_path / "k.toml")), print).launches(None)
    with worker.evaluator(SizeSafety.on(worker, launch).task()) as evaluator:
        assert evaluator.setup.unverifiable is None
        assert evaluator.check_reads(evaluator.setup.baseline) is None


def test_offsets_are_zero_and_bytes_get_the_type_that_the_kernel_takes_them_for(written):
    assert [arg.get("value") for arg in written(KERNELS["byte offsets"])[0]["args"]] == [None, 0, None, 0]
    assert [arg["dtype"] for arg in written(KERNELS["tensors of bytes"])[0]["args"][:2]] == ["float32"] * 2


def test_a_plain_kernel_gets_one_element_for_each_item_and_the_drivers_size(written):
    launch, text = written("kernel void k(global float *x, float by) { x[get_global_id(0)] *= by; }")
    assert launch["args"][0]["shape"] == launch["global"]
    assert "local" not in launch and "Fill in" not in text


def test_local_memory_comes_with_a_size_that_it_is_enough_for(written):
    launch, text = written(KERNELS["a tile in local memory"])
    assert (launch["local"], launch["args"][2]["value"]) == ([8, 8], 8)
    assert "Fill in the local_bytes of tile." in text


def test_a_required_size_gives_the_axes_and_divides_them(written, lwstune):
    launch, _ = written(
        "__attribute__((reqd_work_group_size(6, 4, 1))) "
        "kernel void k(global int *x) { x[get_group_id(0)] = 2; }"
    )
    assert (launch["local"], launch["global"]) == ([6, 4], [1026, 1024])
    assert "6x4" in lwstune("suggest", "k.toml", "--target", "g610").stdout


def test_the_comments_name_the_data_that_holds_addresses(written):
    _, text = written(
        """kernel void k(global int *index, global int *counts, global int *out, int step, int bias) {
            out[get_global_id(0)] = counts[index[get_global_id(0)] * step] + bias;
        }"""
    )
    assert "Fill in the data of index, on which" in text
    assert "Fill in the value of step, on which" in text


def test_the_comments_tell_blind_guesses_from_those_that_suit_the_shapes(written):
    _, text = written(
        """kernel void k(global int *index, global int *table, global int *out, int width, int blocks) {
            const int x = get_global_id(0);
            if (x < width) out[x] = table[index[x] / blocks];
        }"""
    )
    asked = [ask.split(",")[0] for ask in text.split("Fill in ")[1:]]
    assert asked == [
        "the value of blocks",
        "the data of index",
        "the shape of table",
        "the value of width together with the shapes",
    ]


def test_every_missing_macro_of_the_program_is_named(written):
    code = """#if WIDTH == 4
              #define HALF_WIDTH 2
              #endif
              kernel void k(global float *x) { x[get_global_id(0)] *= GAIN * HALF_WIDTH; }
              kernel void other(global float *x) { float row[WIDTH]; x[0] = row[0] + BIAS; }"""
    assert "--options='-DGAIN=... -DWIDTH=... -DBIAS=...'" in written(code, "--kernel", "k")[1]
    assert "Fill in" not in written(code, "--kernel", "k", "--options=-DGAIN=2 -DWIDTH=4 -DBIAS=1")[1]


def test_a_vendors_function_is_not_taken_for_a_missing_macro(written):
    _, text = written("kernel void k(global uint *x) { x[0] = amd_bitalign(x[1], x[2], 8); }")
    assert "build options" not in text
