"""Holds the docs to the code: their `python` and `sh` blocks run, and their links and lists are right."""

import ast
import os
import re
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

from tuner.devices.pyopencl_setup import CPU_RUNTIME, HAS_CPU_RUNTIME

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
RUNNABLE = [page for page in PAGES if {"python", "sh"} & dict(BLOCK.findall(page.read_text())).keys()]
VARIABLE = r"[A-Z][A-Z0-9_]+"
NOT_VARIABLES = {"CL", "FIRST_COMPLETED", "LWSTUNE_KERNEL", "NULL"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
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
    if HAS_CPU_RUNTIME:
        # A captured program is offered this runtime only on a machine that has no other.
        env.setdefault("OCL_ICD_FILENAMES", CPU_RUNTIME)

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}{result.stderr}"

    script = ""
    for kind, adjacent in groupby(blocks, lambda block: "file" if FILE_NAME.match(block[1]) else block[0]):
        texts = [text for _, text in adjacent]
        if kind == "file":
            for text in texts:
                (tmp_path / FILE_NAME.match(text)[1]).write_text(text)
        elif kind == "sh":
            for text in texts:
                run("bash", "-euo", "pipefail", "-c", text)
        elif kind == "python":
            # A page's Python blocks share their names, so they run after all that came before them.
            script += "".join(texts)
            run(sys.executable, "-c", script)


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_of_a_page_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link)] == []


def variables_in_python(text):
    """Names reach the environment through constants and helpers too, so any string like one counts here."""
    if not re.search(r"environ|envvar|getenv|LWSTUNE_|import .*words_of", text):
        return set()
    nodes = list(ast.walk(ast.parse(text)))
    for_help = {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "metavar"}
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in for_help)
    return {each for each in strings if isinstance(each, str) and re.fullmatch(VARIABLE, each)}


def test_every_environment_variable_is_listed():
    finders = {
        "*.py": variables_in_python,
        "*.[ch]": re.compile(rf'(?:env|setting)\("({VARIABLE})"').findall,
        "*.sh": re.compile(rf"(?:(?<!\\)\$\{{?|export )({VARIABLE})").findall,
    }
    used = {
        name
        for pattern, find in finders.items()
        for file in (ROOT / "tuner").rglob(pattern)
        for name in find(file.read_text())
    }
    assert {"LWSTUNE_DEVICE", "CC", "ANDROID_HOME", "LWSTUNE_REPORT", "LD_PRELOAD"} <= used
    listed = set(re.findall(rf"`({VARIABLE})`", (ROOT / "docs/reference/environment.md").read_text()))
    assert sorted(used - listed - NOT_VARIABLES) == []
