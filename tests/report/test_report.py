import base64
import html
import json
import os
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest

from tests.table.samples import AWKWARD_IDS, MALI, imported, log_for, measured, saved, table_of
from tuner import DeviceId
from tuner.model.config import Config, MacroValues
from tuner.model.trial import Failure, Trial
from tuner.report import page
from tuner.table.trials import append_trials

HOSTILE = "</td><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"

INSPECTOR = """
<script>
addEventListener("load", () => {
  const ids = () => [...document.querySelectorAll("tbody tr")].map((row) => row.cells[0].textContent);
  const click = (name) => {
    [...document.querySelectorAll("th button")].find((button) => button.textContent === name).click();
    return ids();
  };
  document.body.dataset.seen = JSON.stringify({
    title: document.title,
    text: document.body.textContent,
    totals: [...document.querySelectorAll(".total")].map((total) => total.innerText.replace(/\\s+/g, " ")),
    widths: [...document.images].map((image) => image.naturalWidth),
    links: [...document.links].map((link) => document.querySelector(link.hash + " h3").textContent),
    requests: performance.getEntriesByType("resource").map((resource) => resource.name),
    orders: [ids(), click("Speed-up"), click("Speed-up"), click("After"), click("Configuration")],
  });
});
</script>
"""


def render(entries, logs=(), pictures=10):
    return page.render_report(
        table_of(*entries), {(log.device, log.config_id): log for log in logs}, "t", pictures
    )


def pictures_in(text):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', text)
    return [base64.b64decode(html.unescape(data)).decode() for data in found]


def sweep(axes, sides):
    return [Trial(Config(lws), 1000.0 + sum(lws), 1) for lws in product(sides, repeat=axes)]


def seen_in_chromium(chromium, folder):
    (folder / "inspected.html").write_bytes((folder / "report.html").read_bytes() + INSPECTOR.encode())
    command = [
        chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update",
        f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        "--dump-dom", (folder / "inspected.html").as_uri(),
    ]  # fmt: skip
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))


def test_the_page_works_in_a_browser(lwstune, need, tmp_path):
    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    k9 = measured("k9", speedup=9.0, occurrences=2)
    k10 = measured("k10", time_ns=900.0, baseline_time_ns=9000.0)
    odd = measured(HOSTILE, speedup=1.5, time_ns=1200.0, macros={"M": HOSTILE}, notes=(HOSTILE,))
    board = DeviceId(HOSTILE)
    path = saved(tmp_path / "t.json", k9, k10, imported("acl"), board, odd)
    failed = Trial(Config((64, 64)), failure=Failure("wrong", HOSTILE))
    append_trials(path, [log_for(k9, *sweep(2, range(1, 9))), log_for(odd, failed, device=board)])
    lwstune("report", "t.json", "-o", "report.html")

    seen = seen_in_chromium(chromium, tmp_path)
    assert seen["title"] == "Local work sizes in t.json"
    assert "Total before 27.0 \u00b5s Total after 2.90 \u00b5s 9.31\u00d7" in seen["totals"][1]
    assert "1 unmeasured entry" in seen["totals"][1] and HOSTILE in seen["totals"][0]
    assert f"The output could not be trusted at 64x64: {HOSTILE}" in " ".join(seen["text"].split())
    assert len(seen["widths"]) == 2 and all(seen["widths"])
    assert seen["links"] == ["k9", HOSTILE]
    assert seen["requests"] == []
    assert seen["orders"] == [
        ["k9", "k10", HOSTILE, "acl"],
        ["k10", "k9", HOSTILE, "acl"],
        [HOSTILE, "k9", "k10", "acl"],
        [HOSTILE, "k9", "k10", "acl"],
        [HOSTILE, "acl", "k9", "k10"],
    ]


def test_a_real_tuning_is_drawn(found, lwstune, tmp_path):
    launch_file = Path(__file__).parents[2] / "examples" / "c" / "invert.toml"
    lwstune("tune", launch_file, "--table", "t.json", "--mode", "rapid")
    lwstune("report", "t.json")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert html.escape(found.device.id.name) in text
    (picture,) = pictures_in(text)
    assert ">baseline" in picture and ">winner" in picture


def test_ids_stay_text_and_nothing_is_fetched():
    entries = [measured(config_id) for config_id in AWKWARD_IDS]
    text = render(entries, [log_for(entries[-2])])
    assert text.count("<script") == 1 and "<img src=x" not in text
    assert "{{ 7*7 }}" in text
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', text))


@pytest.mark.parametrize(("axes", "sides"), [(1, range(1, 65)), (2, range(1, 9)), (3, range(1, 6))])
def test_a_dense_search_is_a_heat_map_and_a_sparse_one_is_not(axes, sides):
    entry = measured(lws=(2,) * axes)
    trials = sweep(axes, sides)
    dense = render([entry], [log_for(entry, *trials)])
    sparse = render([entry], [log_for(entry, *trials[::7])])
    assert 'alt="Heat map' in dense and 'alt="Map' in sparse
    assert pictures_in(dense)[0].count("<image") == pictures_in(sparse)[0].count("<image") + 1


def test_a_long_sweep_that_was_cut_short_is_binned_into_a_heat_map():
    text = render([measured()], [log_for(measured(), *sweep(2, range(1, 200))[::37])])
    assert 'alt="Heat map' in text
    assert len(pictures_in(text)[0]) < 100_000


def test_baseline_heuristic_winner_variants_and_failures_are_marked():
    entry = measured(macros={"ROWS": 4})
    one, four = MacroValues({"ROWS": 1}), MacroValues({"ROWS": 4})
    baseline, winner, heuristic = Config(None, one), Config((16, 4), four), Config((8, 8), one)
    trials = (
        Trial(baseline, 2000.0, 3),
        Trial(heuristic, 1500.0, 3),
        Trial(winner, 1000.0, 3),
        *(
            Trial(Config((side, 64), four), failure=Failure("refused", "OUT_OF_RESOURCES"))
            for side in (8, 16)
        ),
    )
    sizes = {one: (64, 64), four: (64, 16)}
    text = render(
        [entry],
        [
            log_for(
                entry,
                trials=trials,
                global_sizes=sizes,
                baseline=baseline,
                winner=winner,
                heuristic=heuristic,
            )
        ],
    )
    (picture,) = pictures_in(text)
    for label in ("baseline (driver's default)", "heuristic", "winner", "other macros", "failed"):
        assert f">{label}</text>" in html.unescape(picture)
    assert "8x8 (ROWS=1)<br>1.50 \u00b5s" in text
    assert "refused to launch</b> at 8x64 (ROWS=4), 16x64 (ROWS=4)" in text


@pytest.mark.parametrize(
    "trials",
    [
        (Trial(Config(None), 1000.0, 3),),
        (Trial(Config(None)), Trial(Config((4,)), failure=Failure("crash", "signal 11"))),
        tuple(Trial(Config((side,)), 10.0, 1, Failure("wrong", f"at {side}")) for side in range(1, 40)),
    ],
    ids=["only the default", "nothing timed", "all wrong"],
)
def test_a_search_with_nothing_to_show_is_still_drawn(trials):
    entry = measured(lws=None, speedup=1.0, interval=(1.0, 1.0))
    text = render([entry], [log_for(entry, trials=trials)])
    assert len(pictures_in(text)) == 1
    assert "baseline kept" in text


@pytest.mark.parametrize(
    "entry", [measured(lws=(1, 1)), measured(source_hash="edited"), imported(lws=(16, 4))]
)
def test_trials_of_another_tuning_are_not_drawn(entry):
    assert pictures_in(render([entry], [log_for(measured())])) == []


def test_tables_without_trials_or_entries_say_so():
    assert "no record of 1 measured entry" in render([MALI, measured()])
    assert "unmeasured" in render([imported()])
    assert "no entries" in render([])


def test_a_big_table_shows_its_costliest_and_totals_all(monkeypatch):
    monkeypatch.setattr(page, "MAX_ROWS", 3)
    entries = [measured(f"k{number}", speedup=number) for number in range(1, 6)]
    text = render(entries, map(log_for, entries), pictures=1)
    assert re.findall(r"<h3>(.*)</h3>", text) == ["k5", "k4", "k3"]
    assert len(pictures_in(text)) == 1
    assert "3 costliest of 5 entries" in text and "left 2 configurations undrawn" in text
    assert "15.0 \u00b5s" in text


def test_a_search_of_macros_shows_its_course_and_each_macros_effect():
    variants = {MacroValues({"<A>": a, "B": b, "C": 1}): (64, 64) for a in (1, 2, 4) for b in range(4)}
    trials = tuple(
        Trial(Config((8, 8), each), 1000.0 * each["<A>"] + each["B"], 1)
        if each["<A>"] < 4
        else Trial(Config((8, 8), each), failure=Failure("build", "too big", f"log {place}"))
        for place, each in enumerate(variants)
    )
    entry = measured(lws=(8, 8))
    text = render([entry], [log_for(entry, trials=trials, global_sizes=variants, winner=trials[0].config)])
    (picture,) = pictures_in(text)
    assert "in the order tried" in picture and "local size x" not in picture
    assert "<b>&lt;A&gt;</b>" in text and "<b>C</b>" not in text
    assert "<span>2: 2.00&times;</span>" in text and "<span>4: failed</span>" in text
    assert text.count("too big") == 1
