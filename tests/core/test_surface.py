"""The public names are a promise: one may be added here, and none removed."""

import subprocess
import sys

import tuner


def test_the_public_names_exist():
    promised = {"Decision", "DeviceId", "Entry", "Table", "TunerError", "WrappedKernel", "ops", "wrap"}
    assert set(tuner.__all__) == promised
    assert all(getattr(tuner, name) for name in promised)


def test_the_version_is_printed(lwstune):
    assert lwstune("--version").stdout == f"lws-tuner {tuner.__version__}\n"


def test_the_command_line_loads_nothing_heavy_until_a_command_runs():
    code = (
        "import sys, tuner.cli; print({'numpy', 'pyopencl', 'optuna', 'pandas', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
