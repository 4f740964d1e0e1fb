"""Runs `lwstune` in a fork of a process that has already imported it, which saves most of a second a call."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "tuner.cli.commands",
        "tuner.layer.logs",
        "tuner.cli.summary",
        "tuner.search.strategy",
        "tuner.layer.session",
        "jinja2",
        "tabulate",
    ]
)


def run_forked(arguments, folder):
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_main, args=(arguments, folder, dict(os.environ), streams))
        process.start()
        process.join()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(file.read_text() for file in streams)
        )


def _main(arguments, folder, environment, streams):
    from tuner.cli import main
    from tuner.devices.pyopencl_setup import register_cpu_runtime

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    register_cpu_runtime()
    for number, file in enumerate(streams, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["lwstune", *arguments]
    main()
