"""Runs that an earlier release stored still report, evaluate and predict as they did then.

fixtures/format1.tar.gz holds generated images, five runs that commit 3b02c32 trained on them in /format1, and what
its commands printed. Never make it again with later code.
"""

import gzip
import json
import re
import tarfile
from pathlib import Path

import pytest
from helpers import ROOT, rows, snapshot


@pytest.fixture
def then(tmp_path, monkeypatch):
    """Unpack the runs here, and return what was printed for them."""
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "format1")

    def moved(text):
        return text.replace(b"/format1/", Path.cwd().as_posix().encode() + b"/")

    for path in Path("runs").glob("*/images.json.gz"):
        path.write_bytes(gzip.compress(moved(gzip.decompress(path.read_bytes()))))
    return json.loads(moved(Path("expected.json").read_bytes()))


def assert_holds(now, then):
    """All that was printed then is printed now. Later releases may add keys, and processors round differently."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then)


def labels(text):
    return [row | {"confidence": float(row["confidence"])} for row in rows(text)]


@pytest.mark.parametrize("kind", ["head", "sieve", "full", "sieve-full", "plugin"])
def test_they_evaluate_and_predict_as_they_did(pda, then, kind):
    run, before = then["runs"][kind], snapshot("runs")
    plugin = ["--method", "plugin.py:Wide"] if kind == "plugin" else []
    assert_holds(pda("evaluate", run["id"], "--json", *plugin).json, run["evaluate"])
    assert_holds(pda("evaluate", run["id"], "--on", "new", "--json", *plugin).json, run["evaluate_new"])
    assert_holds(labels(pda("predict", run["id"], "new", *plugin).out), labels(run["predict"]))
    assert snapshot("runs") == before


def test_they_report_as_they_did(pda, then):
    assert_holds(rows(pda("report", "--format", "csv").out), rows(then["csv"]))
    cells = re.compile(r"(?m)^### .*|[^|]+(?=\|$)")  # the titles and figures; rows have had display names since
    assert cells.findall(pda("report", "--format", "markdown").out) == cells.findall(then["markdown"])
    assert all(row["accuracy"] for row in rows(pda("report", "--format", "csv", "--select", "one-shot").out))
    assert "data:image/png" in pda("report", "--format", "html").out
