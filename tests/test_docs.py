"""Runs the examples in the docs: every `python` and `sh` block, in the order of its page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tuner.devices.cpu_runtime import CPU_RUNTIME

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
RUNNABLE = [page for page in PAGES if {"python", "sh"} & dict(BLOCK.findall(page.read_text())).keys()]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, found, tmp_path, need):
    blocks = BLOCK.findall(page.read_text())
    if any(kind == "sh" and re.search(r"lwstune (capture|run|deploy)|\bcc ", text) for kind, text in blocks):
        need(
            shutil.which("cc") and Path("/usr/include/CL/cl.h").exists(), "a compiler and the OpenCL headers"
        )
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYOPENCL_CTX": f"{found.device.platform}:{found.device.id.name}",
    }
    if CPU_RUNTIME.exists():
        # A captured program is offered this runtime only on a machine that has no other.
        env.setdefault("OCL_ICD_FILENAMES", str(CPU_RUNTIME))

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}{result.stderr}"

    script = ""
    for kind, text in blocks:
        if name := FILE_NAME.match(text):
            (tmp_path / name[1]).write_text(text)
        elif kind == "sh":
            run("bash", "-euo", "pipefail", "-c", text)
        elif kind == "python":
            # A page's Python blocks share their names, so each runs after all that came before it.
            script += text
            run(sys.executable, "-c", script)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
