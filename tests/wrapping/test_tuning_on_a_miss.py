"""`wrap(tune=True)`: what it copies, and what it dares to change."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import tuner
from tests.own_kernels import SLOW_ALONE

ADD = "kernel void k(global int *x, int count) { if (get_global_id(0) < count) x[get_global_id(0)] += 1; }"


def wrap(queue, code, options="", **keywords):
    return tuner.wrap(cl.Program(queue.context, code).build(options).k, tune=True, **keywords)


def test_a_kernel_that_sees_its_group_is_tuned_only_once_it_is_vouched_for(queue, tmp_path):
    x, y = cl_array.to_device(queue, np.ones(4096, "f4")), cl_array.zeros(queue, 4096, "f4")
    kernel = wrap(queue, SLOW_ALONE, table=tmp_path / "t.json")
    with pytest.warns(UserWarning, match="get_local_size at line 5.*any_size=True"):
        kernel(queue, x.shape, (1,), x.data, y.data)
    assert kernel.decisions[0].lws == (1,)
    # The output now holds the answer already, as it does in a notebook.
    kernel = wrap(queue, SLOW_ALONE, table=tmp_path / "t.json", any_size=True)
    kernel(queue, x.shape, (1,), x.data, y.data)
    assert kernel.decisions[0].lws != (1,) and kernel.decisions[0].entry.safety == "vouched"
    assert (y.get() == 2).all()


def test_other_integers_get_one_unpadded_entry_for_them_all(queue):
    size, table = 100003, tuner.Table()
    kernel, x = wrap(queue, ADD, table=table, pad=True), cl_array.zeros(queue, 2 * size, np.int32)
    kernel(queue, (size,), (1,), x.data, np.int32(size))
    assert kernel.decisions[0].global_size > (size,)
    for count in (2 * size, 2 * size - 1, size + 1):
        kernel(queue, (size,), (1,), x.data, np.int32(count))
    assert np.array_equal(x.get(), np.repeat([4, 0], size))
    assert (len(table), kernel.hits) == (2, 4)


def test_structures_complex_numbers_and_declared_types_are_copied(queue):
    code = """#include <pyopencl-complex.h>
    typedef struct { float mass; int age; } Cell;
    kernel void k(global Cell *cells, Cell step, global cfloat_t *z, cfloat_t by, REAL gain) {
        const int i = get_global_id(0);
        cells[i].mass += step.mass * gain;
        cells[i].age += step.age;
        z[i] = cfloat_mul(z[i], by);
    }"""
    cell = np.dtype([("mass", "f4"), ("age", "i4")])
    cells, z = cl_array.to_device(queue, np.zeros(8, cell)), cl_array.to_device(queue, np.ones(8, "c8"))
    kernel = wrap(queue, code, "-DREAL=float")
    kernel.set_scalar_arg_dtypes([None, cell, None, np.complex64, np.float32])
    kernel(queue, (8,), None, cells.data, np.array((2, 3), cell)[()], z.data, 2j, 1.5)
    assert (kernel.hits, kernel.decisions[0].entry.safety) == (1, "proved")
    assert cells.get().tolist() == [(3, 3)] * 8 and (z.get() == 2j).all()


@pytest.mark.parametrize(
    ("kind", "shape", "place"),
    [
        ("image1d", (8,), "i"),
        ("image1d_buffer", (8,), "i"),
        ("image1d_array", (8, 2), "(int2)(i, 1)"),
        ("image2d", (8, 2), "(int2)(i, 1)"),
        ("image2d_array", (8, 2, 3), "(int4)(i, 1, 2, 0)"),
        ("image3d", (8, 2, 3), "(int4)(i, 1, 2, 0)"),
    ],
)
def test_every_kind_of_image_is_copied_though_the_host_may_not_read_it(queue, kind, shape, place):
    code = f"""kernel void k(read_only {kind}_t image, global float *y) {{
        const int i = get_global_id(0);
        y[i] = read_imagef(image, {place}).y;
    }}"""
    flags, pixels = cl.mem_flags, np.full((*shape, 4), 7, np.float32)
    closed, pixel = (
        flags.READ_ONLY | flags.HOST_NO_ACCESS,
        cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT),
    )
    described = cl.ImageDescriptor()
    described.image_type, described.shape = getattr(cl.mem_object_type, kind.upper()), shape[: int(kind[5])]
    described.array_size, described.pitches = shape[-1] * ("array" in kind), (0, 0)
    described.num_mip_levels = described.num_samples = 0
    if "buffer" in kind:
        described.buffer = backing = cl.Buffer(queue.context, closed | flags.COPY_HOST_PTR, hostbuf=pixels)  # noqa: F841
        image = cl.Image(queue.context, closed, pixel, desc=described)
    else:
        described.buffer = None
        image = cl.Image(queue.context, closed | flags.COPY_HOST_PTR, pixel, desc=described, hostbuf=pixels)
    kernel, y = wrap(queue, code), cl_array.zeros(queue, 8, np.float32)
    kernel(queue, (8,), None, image, y.data)
    assert (kernel.hits, y.get().tolist()) == (1, [7] * 8)
    assert kernel.decisions[0].entry.kept != "unverifiable"


def test_a_header_that_drivers_could_take_from_two_places_is_not_trusted(queue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/place.h").write_text("#define PLACE get_global_id(0)\n")
    code, table = (
        '#include "place.h"\nkernel void k(global int *x) { x[get_global_id(0)] = PLACE; }',
        tuner.Table(),
    )
    x, kernel = cl_array.zeros(queue, 8, np.int32), wrap(queue, code, f"-I {tmp_path}/inc", table=table)
    kernel(queue, (8,), (4,), x.data)
    assert kernel.hits == 1
    (tmp_path / "place.h").write_text("#define PLACE get_local_id(0)\n")
    kernel = wrap(queue, code, f"-I {tmp_path}/inc", table=table)
    with pytest.warns(UserWarning, match="drivers differ"):
        kernel(queue, (8,), (4,), x.data).wait()
    assert kernel.decisions[0].lws == (4,) and kernel.misses == 1
