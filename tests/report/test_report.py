"""What pools into a cell, what each rule picks, and each output format."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers import rows
from report.stored import AW, TASKS, add, history, runs, shown

from pda_cli.report.markdown import markdown_text
from pda_cli.report.tables import build_tables

HOSTILE = "<img src=x onerror=alert(1)> [b]& $a_b$ 50% #{|}\\ 猫é"


def cells(table):
    return {
        row.label: {name: str(cell) + "*" * cell.best for name, cell in zip(table.columns, row.cells, strict=True)}
        for row in table.rows
    }


def test_the_papers_layout_with_seeds_failures_and_gaps():
    for index, task in enumerate(TASKS):
        for seed in range(3):
            add("source-only", 70 + index + seed, task, seed=seed)
            add("san", None if (index, seed) == (0, 2) else 90 + seed, task, seed=seed)
    add("dan", 80)
    (table,) = build_tables(runs())
    assert table.columns == [
        "A 31 → W 10",
        "D 31 → W 10",
        "W 31 → D 10",
        "A 31 → D 10",
        "D 31 → A 10",
        "W 31 → A 10",
        "Avg",
    ]
    found = cells(table)
    assert [found[method]["A 31 → W 10"] for method in ("Source only", "DAN", "SAN")] == [
        "71.0 ± 1.0 (3)",
        "80.0 (1)*",
        "90.5 ± 0.7 (2/3)",
    ]
    assert [found[method]["Avg"] for method in ("Source only", "DAN", "SAN")] == [
        "73.5 ± 1.0 (3)*",
        "",
        "90.9 ± 0.7 (2/3)",
    ]
    assert found["SAN"]["D 31 → W 10"] == "91.0 ± 1.0 (3)*"
    assert found["PADA (published [1])"]["D 31 → W 10"] == "100.0"  # never bold, and never in a measured row
    assert any("Published, not measured" in note and "target's labels" in note for note in table.notes)


@pytest.mark.parametrize(
    "change",
    [{"overrides": {"lr": 0.1}}, {"code": "other"}, {"precision": "bfloat16"}, {"device": "cuda"}, {"world_size": 2}]
    + [{"data": "other"}, {"tune": "full"}, {"subset": "10 random", "split_seed": 1}, {"subset": "10 named 1a2b"}]
    + [{"backbone": {"name": "resnet50", "digest": "12345678", "weights_file": file}} for file in ("w.pt", None)],
    ids=str,
)
def test_only_the_seed_may_differ_within_a_cell(change):
    add("san", 10)
    add("san", 20, seed=1, **change)
    measured = [cell for table in build_tables(runs()) for row in table.rows if not row.published for cell in row.cells]
    assert sorted((cell.mean, cell.scored) for cell in measured if cell.mean) == [(10, 1), (20, 1)]


def test_draws_of_one_size_pool_and_get_their_own_average():
    add("san", 50)
    for task, draw in itertools.product(TASKS, (100, 101)):
        add("san", draw - 20, task, classes=5, subset="5 random", split_seed=draw, data=str(draw))
    main, drawn = build_tables(runs())
    assert main.columns == ["A 31 → W 10", "Avg"] and cells(main)["SAN"]["Avg"] == ""
    assert cells(drawn)["SAN"]["A 31 → W 5 (random)"] == cells(drawn)["SAN"]["Avg"] == "80.5 ± 0.7 (2)"


def test_rules_pick_checkpoints_and_settings(pda):
    add("san", history((1, 60, 0.5, 3), (2, 90, 0.4, 1), (3, 70, 0.2, 2), (4, 80, 0.3, 2)))
    add("san", history((1, 50, 0.1, 1), (4, 95, 0.9, 1)), overrides={"lr": 0.1})
    for rule, accuracy in {"last": "80", "entropy": "70", "snd": "60", "oracle": "90", "dev": ""}.items():
        row = rows(pda("report", "--format", "csv", "--select", rule).out)[0]
        assert (row["selection"], row["accuracy"]) == (rule, accuracy)
    assert rows(pda("report", "--format", "csv").out)[0]["selection"] == "last"
    table, winners, _, losses = shown(pda, "--select", "entropy").values()
    assert table["SAN (entropy pick)"][AW] == "50.0 (1)"
    assert winners["SAN"] == {"Winner": "best of 2", "Settings": "lr=0.1"}
    assert losses["SAN"] == {"last": "10.0 (1)", "entropy": "20.0 (1)", "snd": "30.0 (1)"}
    assert losses["SAN (each rule's pick)"] == {"last": "", "entropy": "45.0 (1)", "snd": "35.0 (1)"}
    assert "ORACLE" in pda("report", "--select", "oracle").out and "holdout" in pda("report", "--select", "dev").out
    assert "holdout" not in pda("report").out


def test_filters_and_empty_folders(pda):
    assert "no runs" in pda("report", code=1).err
    add("san", 90)
    add("revgrad", 80)
    Path("runs/notes").mkdir()
    kept = pda("report", "--methods", "dann", "--format", "csv")
    assert [row["method"] for row in rows(kept.out)] == ["revgrad"] and not kept.err
    assert "There are: office31" in pda("report", "--benchmark", "visda2017", code=2).err
    assert "--format html" in pda("report").err


def test_names_stay_text_in_the_terminal_csv_and_markdown(pda):
    add("=cmd()", 90, f"{HOSTILE}:@b", benchmark="custom", subset="all")
    assert HOSTILE in pda("report").out
    (row,) = rows(pda("report", "--format", "csv").out)
    assert (row["method"], row["source"], row["target"]) == ("'=cmd()", HOSTILE, "'@b")
    pda("report", "--out", "t.md")
    header = Path("t.md").read_text().splitlines()[2]
    assert len(re.findall(r"(?<!\\)\|", header)) == 3 and r"\<img" in header
    assert markdown_text("_a_b_") == r"\_a_b\_"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_names(pda):
    for method, accuracy in (("san", 90), ("[x]", 80), ("*y", 70)):
        add(method, accuracy)
    add(
        "san",
        90,
        f'{HOSTILE}^~"`:{"".join(map(chr, range(0xA0, 0x180)))}\\input{{x}}',
        benchmark="custom",
        subset="all",
    )
    pda("report", "--format", "latex", "--out", "t.tex")
    assert r"\textbf{90.0 (1)}" in Path("t.tex").read_text() and r"\toprule" in Path("t.tex").read_text()
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout[-1500:]


@pytest.fixture
def page(pda, toy):
    for side in ("source", "target"):
        shutil.copytree(getattr(toy, side), f"{side} <b>$x^$")
        os.rename(f"{side} <b>$x^$/red", f"{side} <b>$x^$/$\\bad$ 猫")
    task = {"source": "source <b>$x^$", "target": "target <b>$x^$"}
    for method, count in itertools.product(("source-only", "san"), (1, 2, 3)):
        pda(*toy.train(method, "--target-classes", count, steps=4, **task))
    pda(*toy.train("sieve", "--unlabelled", tune="full", steps=2))
    pda("report", "--out", "page.html", "--figures", "figures")
    return Path("page.html")


def test_the_page_holds_every_figure_and_works_in_a_browser(page):
    for name in ("gain", "class-count", "error", "class-weights", "tsne", "confusion"):
        pdf, png = (next(Path("figures").glob(f"*head-{name}*.{kind}")).read_bytes() for kind in ("pdf", "png"))
        assert pdf.startswith(b"%PDF") and png.startswith(b"\x89PNG")
    assert not re.search(r"""(src|href)="(?!data:)""", page.read_text())
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    probe = """<script>addEventListener("load", () => {
        const all = selector => [...document.querySelectorAll(selector)];
        const shown = () => all("tbody tr").filter(row => row.offsetParent).map(row => row.dataset.method);
        const seen = {all: shown(), images: all("img").map(image => image.naturalWidth > 0)};
        seen.heads = all("thead").map(head => head.textContent).join();
        const select = document.querySelector("select[name=method]");
        select.value = "san";
        select.dispatchEvent(new Event("change", {bubbles: true}));
        document.body.textContent = "SEEN" + encodeURIComponent(JSON.stringify({...seen, san: shown()})) + "SEEN";
    })</script>"""
    Path("probe.html").write_text(page.read_text().replace("</body>", probe + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={Path('profile').absolute()}",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [browser, *flags, Path("probe.html").absolute().as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    seen = json.loads(unquote(dom.split("SEEN")[1]))
    assert set(seen["all"]) == {"source-only", "san", "sieve"} and set(seen["san"]) == {"san"}
    assert "source <b>$x^$ 5 → target <b>$x^$ 3" in seen["heads"]
    assert len(seen["images"]) == 8 and all(seen["images"])


def test_light_commands_import_no_torch(toy):
    add("san", 90)
    commands = [["--help"], ["list"], ["split", *map(str, toy.task())], ["report"], ["report", "--format", "latex"]]
    script = (
        f"import sys; from pda_cli.cli.app import run; sys.exit(any(map(run, {commands})) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
