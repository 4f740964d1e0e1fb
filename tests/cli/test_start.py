"""The first moments of a command: what it loads, and Ctrl-C before it is ready."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks.run_start import table_of
from tuner.layer.build import build_layer
from tuner.model.device import DeviceId


def main_after(setup, *arguments):
    code = f"{textwrap.dedent(setup)}\nfrom tuner.cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_run_loads_only_what_it_needs(need, tmp_path):
    need(Path("/usr/include/CL/cl_icd.h").exists(), "the OpenCL headers")
    build_layer()
    (tmp_path / "t.json").write_bytes(table_of(DeviceId("Mali-G610"), 2).to_json())
    setup = """
        import atexit, sys
        before = set(sys.modules)
        atexit.register(lambda: print(*set(sys.modules) - before))
    """
    result = main_after(setup, "run", "--table", tmp_path / "t.json", "--", "sh", "-c", "exit 7")
    assert result.returncode == 7 and "No launch is changed" not in result.stderr
    loaded = result.stdout.split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert packages - {"typing_extensions"} == {"msgspec", "tuner"}
    parts = {name.split(".")[1] for name in loaded if name.startswith("tuner.")}
    assert parts <= {"cli", "devices", "inputs", "layer", "model", "support", "table"}
    unwanted = ("tuner.devices.remote", "tuner.layer.remote", "tuner.cli.tune", "tuner.model.launch")
    assert [name for name in loaded if name.startswith(unwanted)] == []


INTERRUPTS = {
    "plainly": "interrupt()",
    "as another error": """
        try:
            interrupt()
        except KeyboardInterrupt:
            raise ImportError("as an extension module reports it") from None
    """,
    "in a finaliser": """
        type("Doomed", (), {"__del__": lambda _: interrupt()})()
        time.sleep(60)
    """,
}


@pytest.mark.parametrize(
    "module", ["typing", "pathlib", "typer", "tuner.table", "tuner.cli.tables", "tuner.table.merge"]
)
@pytest.mark.parametrize("how", INTERRUPTS)
def test_ctrl_c_during_an_import_ends_the_command_quietly(tmp_path, module, how):
    setup = f"""
import signal, sys, time

def interrupt():
    signal.raise_signal(signal.SIGINT)

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
{textwrap.indent(textwrap.dedent(INTERRUPTS[how]), " " * 12)}

sys.meta_path.insert(0, Finder())
"""
    result = main_after(setup, "merge", tmp_path / "a.json", "-o", tmp_path / "b.json")
    assert (result.returncode, result.stderr.strip()) == (130, "")
