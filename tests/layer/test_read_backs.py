"""The library digests what a program reads back from the device, and the program sees no difference."""

import os
import subprocess

import numpy as np
import pytest

from tuner import Table
from tuner.layer.sites import LocalSite
from tuner.optimizing.runs import UsersProgram
from tuner.optimizing.streams import Lines

WAYS = ["buffer", "rect", "image", "map", "map image"]


@pytest.fixture
def reads_back(driver, compile_program):
    return str(compile_program("reads_back", "-lOpenCL", "-pthread"))


def run(*command, vendor=None):
    ran = UsersProgram(command, LocalSite(vendor), []).run(Table(), is_dry=True, digests=True)
    assert ran.ending.status == 0
    return ran


def assert_follows_the_data(*command, vendor=None):
    """Its last argument is a value among the data."""
    runs = [run(*command, value, vendor=vendor) for value in ("1", "1", "2")]
    first, again, other = (each.read_backs.digests for each in runs)
    assert all(each.read_backs.is_complete for each in runs) and np.array_equal(first, again)
    assert 0 < len(np.setdiff1d(first, other)) < len(first) / 4
    return runs[0]


@pytest.mark.parametrize("way", [*WAYS, *(f"{way} later" for way in WAYS), "later unordered", "threads"])
def test_the_digests_change_with_the_data_and_with_nothing_else(reads_back, way):
    ran, alone = assert_follows_the_data(reads_back, way), Lines()
    alone.add(subprocess.check_output([reads_back, way, "1"], env=os.environ))
    assert ran.written["standard output"] == alone.digests()


def test_the_reads_of_several_processes_are_all_logged(reads_back):
    assert_follows_the_data("sh", "-c", '"$0" buffer 7 & "$0" buffer "$1"; wait', reads_back)


def test_reads_are_digested_through_the_stand_in(reads_back, loader):
    assert_follows_the_data(reads_back, "map later", vendor=loader)


@pytest.mark.parametrize(
    "script", ['ulimit -f 0; "$0" buffer 1', '"$0" buffer 1; : > "$LWSTUNE_DIGESTS"'], ids=["lost", "emptied"]
)
def test_a_log_that_misses_a_read_is_known_to(reads_back, script):
    assert not run("sh", "-c", script, reads_back).read_backs.is_complete
