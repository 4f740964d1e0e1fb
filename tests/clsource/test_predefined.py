from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from pyopencl.elementwise import ElementwiseKernel

from tests.clsource.helpers import kernel_of, read
from tuner.clsource import DriverMacros, expand, read_kernels
from tuner.model.launch import Unit
from tuner.support.errors import TunerError


def under(condition, otherwise=""):
    return kernel_of(f"\n#if {condition}\n*out = get_local_id(0);\n#else\n{otherwise}\n#endif\n")


@pytest.fixture
def driver_with(worker, empty_cache):
    """The real driver, as if it predefined more. `probes` counts its builds."""

    def make(definitions):
        def ask(source, options, nbytes):
            make.probes += 1
            return worker.query(f"{definitions}\n{source}", options, nbytes)

        return DriverMacros(replace(worker.device, driver_version=definitions), ask)

    make.probes = 0
    return make


@pytest.mark.parametrize(
    "condition",
    [
        "defined(cl_khr_fp16)",
        "!defined(cl_khr_fp64)",
        "__OPENCL_VERSION__ >= 200",
        "ANY_NAME == 7",
        "__has_builtin(__builtin_of_a_vendor)",
    ],
)
def test_with_no_driver_a_verdict_must_hold_in_both_branches(condition):
    assert read(under(condition)).verdict == "unknown"
    assert read(under(condition, "barrier(0);")).verdict == "dependent"
    assert read(under(condition).replace("get_local_id", "get_global_id")).verdict == "independent"


def test_with_no_driver_the_options_and_the_source_still_settle_a_branch():
    assert read(under("TILED"), "-DTILED=0").verdict == "independent"
    assert read("#undef TILED\n" + under("defined TILED")).verdict == "independent"
    restored = '#pragma push_macro("A")\n#undef A\n#pragma pop_macro("A")\n'
    assert read(restored + under("defined A")).verdict == "unknown"
    assert read("#define TILED cl_vendor\n" + under("TILED")).verdict == "unknown"
    assert read("#ifdef A\n#define TILED 0\n#endif\n" + under("TILED")).verdict == "unknown"


def test_branches_that_are_never_reached_or_never_build_do_not_count():
    many = "".join(f"#ifdef FLAG_{number}\nint f{number}();\n#endif\n" for number in range(20))
    idiom = kernel_of("*out = get_group_id(0) * get_local_size(0) + get_local_id(0);")
    assert read(f"#if 0\n{many}#endif\n" + idiom).verdict == "independent"
    assert read(many + idiom).verdict == "unknown"
    assert read("#ifndef cl_khr_fp64\n#error no doubles\n#endif\n" + kernel_of("")).verdict == "independent"


@pytest.mark.parametrize(
    "condition",
    [
        "defined(cl_khr_fp16)",
        "defined(__clang__) && __clang_major__ == 18",
        "defined(__SPIR__)",
        "defined(POCL_DEVICE_ADDRESS_BITS)",
        "__OPENCL_VERSION__ >= 200",
        "__OPENCL_C_VERSION__ > CL_VERSION_1_2",
        "defined(sin) || defined(barrier)",
        "defined(FP_FAST_FMAF)",
        "defined(__FAST_RELAXED_MATH__)",
    ],
)
@pytest.mark.parametrize("options", ["", "-cl-fast-relaxed-math"])
def test_the_branch_is_the_one_that_the_driver_takes(worker, driver, condition, options):
    witness = f"kernel void ask(global uchar *out) {{\n#if {condition}\n*out = 1;\n#endif\n}}"
    is_taken = worker.query(witness, options, 1) == b"\1"
    assert read(under(condition), options, driver).verdict == ("dependent" if is_taken else "independent")


@pytest.mark.parametrize(
    ("definitions", "code", "verdict"),
    [
        ("#define wide 3, 4\n#define tall 2", under("tall == 2 && defined wide"), "dependent"),
        ("#define LANE get_local_id(0)", kernel_of("*out = LANE;"), "dependent"),
        ("#define LANES 32", kernel_of("*out = LANES;"), "independent"),
        ("#define LANE() get_local_id(0)", kernel_of("*out = LANE();"), "unknown"),
        ("#define cl_x 1", "#define HAS(name) cl_##name\n" + under("HAS(x)"), "unknown"),
        (
            "#define KIND local_id",
            kernel_of(
                "*out = CALL(KIND)(0);",
                "#define JOIN(a) get_##a\n#define CALL(a) JOIN(a)\nint get_KIND(int a) { return a; }",
            ),
            "dependent",
        ),
        (
            "#undef barrier\n#define barrier cos\n#undef sin\n#define sin driver_sin",
            kernel_of(
                "barrier(sin(1.0f));", "#ifndef barrier\n#define barrier(flags)\n#endif\n#ifdef sin\n#endif"
            ),
            "dependent",
        ),
    ],
)
def test_any_name_may_be_the_drivers(driver_with, definitions, code, verdict):
    assert read(code, "", driver_with(definitions)).verdict == verdict


@pytest.mark.parametrize(
    ("condition", "options"),
    [
        ("__OPENCL_VERSION__ >= 200", "-D__OPENCL_VERSION__=99"),
        ("CHAR_BIT == 8", "-DCHAR_BIT=7"),
        ("BITS == 8", "-DBITS=CHAR_BIT -DCHAR_BIT=7"),
        ("defined M_PI_F", "-UM_PI_F"),
        ("defined B", "-DA='1 -DB -DC='"),
        ("defined B", r"-DA=\"x -DB -DC=y\""),
        ("defined B", "-I'a -DB -Ic'"),
        ("!defined B", "-DA=1\\ -DB"),
        ("A == 49", "-DA='1'"),
        ("__OPENCL_C_VERSION__ >= 200", "-cl-std=CL2.0 -cl-std=CL1.2"),
    ],
)
def test_options_that_a_driver_may_read_otherwise_give_no_verdict(driver, condition, options):
    assert [read(under(condition), options, ask).verdict for ask in (driver, None)] == ["unknown"] * 2


def test_an_option_is_overridden_only_by_a_macro_that_the_driver_has(driver_with):
    driver = driver_with("#define LANES 8")
    assert read(under("LANES == 8"), "-DLANES=4", driver).verdict == "unknown"
    assert read(under("LANES != 8"), '-DLANES=8 -DCHAR_BIT=7 -DA="n - 1"', driver).verdict == "independent"
    kernel = read(under("__TILED"), "-D__TILED=0", driver)
    assert (kernel.verdict, kernel.holds_for_any_driver) == ("independent", False)


def test_a_driver_is_asked_once_and_only_where_it_matters(driver_with):
    read(kernel_of("*out = 1;"), "", driver_with("// a"))
    read(kernel_of("*out = N;"), "-DN=0", driver_with("// a"))
    assert driver_with.probes == 0
    for number in range(2):
        assert read(under("TILED"), f"-DN={number}", driver_with("// a")).verdict == "independent"
    assert driver_with.probes == 1
    read(under("TILED"), "", driver_with("// a newer driver"))
    assert driver_with.probes == 2


def test_a_damaged_cache_is_asked_again(driver_with, tmp_path):
    assert driver_with("#define A 1").look_up(["A", "B"], []) == {"A": "1", "B": None}
    (kept,) = tmp_path.rglob("*.json")
    kept.write_text('{"A": ')
    assert driver_with("#define A 1").look_up(["A"], []) == {"A": "1"}


def test_a_driver_that_does_not_answer_is_as_none(worker, empty_cache):
    def refuse(*_):
        raise TunerError("the build failed")

    for ask in (refuse, lambda source, options, nbytes: bytes(nbytes)):
        assert read(under("SILENT"), "", DriverMacros(worker.device, ask)).verdict == "unknown"


@pytest.mark.parametrize("use_range", [False, True])
def test_pyopencl_s_elementwise_kernels_are_independent(queue, driver, monkeypatch, use_range):
    sources, program = [], cl.Program
    monkeypatch.setattr(cl, "Program", lambda context, text: sources.append(text) or program(context, text))
    values = cl.array.to_device(queue, np.ones(8, np.complex64))
    square = ElementwiseKernel(queue.context, "cfloat_t *z", "z[i] = cfloat_mul(z[i], z[i])", "k")
    square(values, **({"range": slice(0, 4)} if use_range else {}))
    (kernel,) = read_kernels([Unit(expand(sources[-1]).code, "")], driver).values()
    assert (kernel.verdict, kernel.needs_whole_groups, kernel.reads_global_size) == (
        "independent",
        True,
        True,
    )


@pytest.mark.parametrize("on_a_device", ["#ifdef __OPENCL_C_VERSION__", "#if __OPENCL_VERSION__ >= 110"])
def test_with_no_driver_a_shared_header_is_read_as_a_device_reads_it(on_a_device):
    header = f"{on_a_device}\n#define HANDLE ulong\n#else\n#define HANDLE std::shared_ptr<float>\n#endif\n"
    kernel = read(header + "struct S { int count; HANDLE owner; }; kernel void k(struct S s) {}")
    assert kernel.parameters[0].size == 16
