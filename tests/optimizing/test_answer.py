"""The last lines of `lwstune optimize` claim no more than was measured."""

import json
from types import SimpleNamespace

from tests.table.samples import measured
from tuner.cli.program_summary import ApplyCommand, print_optimize_result, print_optimize_result_as_json
from tuner.optimizing.estimates import estimate
from tuner.optimizing.optimize import OptimizeResult
from tuner.table.program_result import ProgramResult

HALVED, DOUBLED = estimate([2, 2], [1, 1]), estimate([1, 1], [2, 2])


def result(kernel=HALVED, wall=HALVED, outputs=None):
    return ProgramResult(2, kernel, wall, outputs or {"standard output": "same"}, 5000, 7)


def words(capsys, measured_result, entries=(), run=None, start_s=None):
    print_optimize_result(
        OptimizeResult(measured_result, entries, run),
        ApplyCommand(["--table", "t.json"], ["app", "a b"], start_s),
    )
    return " ".join(capsys.readouterr().out.split())


def test_kernels_that_were_never_timed_get_no_figures(capsys):
    untimed = result(kernel=estimate([0, 0], [0, 0]), wall=estimate([1, 2], [2, 1]))
    said = words(capsys, untimed)
    assert "Kernel time not measured" in said and "host" not in said
    print_optimize_result_as_json(OptimizeResult(untimed, [], None), ApplyCommand([], ["app"]))
    fields = json.loads(capsys.readouterr().out)
    assert (fields["kernel_speedup"], fields["host_share"], fields["wall_speedup"]) == (None, None, 1)


def test_an_output_that_varies_is_not_called_the_same(capsys):
    said = words(capsys, result(outputs={"out.bin": "varies"}))
    assert "out.bin could not be compared in full" in said and "the same" not in said


def test_a_table_that_slows_the_program_is_not_simply_recommended(capsys):
    assert "To apply it all the same:" in words(capsys, result(wall=DOUBLED))
    assert "To apply it all the same:" in words(capsys, result(wall=estimate([1, 2], [2, 1])))


def test_a_saving_that_the_start_of_run_would_eat_is_kept_by_deploying(capsys):
    said = words(capsys, result(), start_s=0.5)
    assert "The wall time counts the 0.50 s that this takes to start" in said
    assert said.endswith("lwstune deploy --table t.json -o deployed deployed/run.sh app 'a b'")
    assert words(capsys, result(), start_s=0.05).endswith("lwstune run --table t.json -- app 'a b'")


def test_what_only_rounding_ruled_out_is_named_with_its_gain_and_the_flag(capsys):
    entry = measured("k", None, kernel="sum", kept="rounding", speedup_with_tolerance=2.5)
    run = SimpleNamespace(
        priorities=SimpleNamespace(costs_ns={}),
        unchangeable={},
        pending=[],
        starved=[],
        failed=[],
        negligible=[],
    )
    said = words(capsys, result(), [entry], run)
    assert "sum: a faster choice could round" in said and "With --rtol sum" in said and "gain 2.50x" in said
    print_optimize_result_as_json(OptimizeResult(result(), [entry], run), ApplyCommand([], ["app"]))
    [gain] = json.loads(capsys.readouterr().out)["with_rtol"]
    assert (gain["kernel"], gain["speedup_with_tolerance"]) == ("sum", 2.5)


def test_an_output_that_a_tolerance_changed_is_said_to_differ(capsys):
    said = words(capsys, result(outputs={"data read back": "changed"}))
    assert "differs in the data read back" in said and "--rtol" in said


def test_a_kernel_whose_shapes_fared_differently_is_named_with_the_shape(capsys):
    left = [SimpleNamespace(config_id=name, kernel=name, global_size=(8, 8)) for name in ("k", "j")]
    run = SimpleNamespace(
        priorities=SimpleNamespace(costs_ns={}),
        unchangeable={},
        pending=[],
        starved=[],
        failed=[],
        negligible=left,
        is_in_a_range=lambda launch: False,
    )
    said = words(capsys, result(), [measured(kernel="k", global_size=(64, 64))], run)
    assert "Not improved k 8x8, j: it takes too little" in said and "7 of 5,000 changed" in said
