"""Listing runs, and deleting those and only those that the user meant."""

import io
from pathlib import Path

import pytest
from helpers import put, snapshot
from report.stored import add

from pda_cli.runs.folder import claim


def left():
    return sorted(Path("runs").glob("[!.]*"))


def test_runs_are_listed_with_their_state(pda):
    add("san", 91.25, overrides={"lr": 0.5}), add("dan", None), add("pada", 1, folder="more")
    busy = add("rtn", None)
    (busy / "failure.json").unlink()
    with claim(Path("runs"), busy.name, force=False):
        lines = [
            " ".join(line.split()[1:]) for line in pda("runs", "--runs", "runs", "--runs", "more").out.splitlines()
        ]
    for line in ("91.2 san lr=0.5", "failed dan", "running rtn", "1.0 pada"):
        assert f"A 31 → W 10 0 {line}" in lines


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("n\n", 1), ("\n", 1), ("", 1), (None, 2)])
def test_nothing_is_deleted_without_a_yes(pda, monkeypatch, answer, code):
    kept, doomed = add("san", 90), add("dan", None)
    keys = io.StringIO(answer or "")
    keys.isatty = lambda: answer is not None
    monkeypatch.setattr("sys.stdin", keys)
    out = pda("runs", "--delete", "--status", "failed", code=code).out
    assert doomed.name[4:] in out and kept.name[4:] not in out
    assert left() == ([kept, doomed] if code else [kept])


def test_older_versions_can_be_cleared(pda):
    add("a.py:Mine", 1, code="one"), add("a.py:Mine", 1, code="one", seed=1)
    kept = [add("a.py:Mine", 2, code="two"), add("san", 3)]
    assert "Deleted 2 run(s)" in pda("runs", "--delete", "--yes", "--code", "older").err
    assert sorted(Path("runs").iterdir()) == kept


@pytest.mark.parametrize("given", [["--methods", ""], ["--methods", "sann"], ["--seeds", "0,5"], ["--where", "lr"]])
def test_a_mistaken_filter_deletes_nothing(pda, given):
    run = add("san", 90)
    pda("runs", "--delete", "--yes", *given, code=2)
    assert left() == [run]


def test_only_idle_run_folders_go(pda):
    busy, annotated, elsewhere = add("san", 1), add("san", 2), add("san", 3, folder="other")
    put(annotated / "notes.txt"), put(Path("runs/photos/a.png")), put(Path("runs/foreign/run.json"), b"{}")
    Path("runs/link").symlink_to(elsewhere.absolute())
    with claim(Path("runs"), busy.name, force=False):
        before = snapshot(".")
        add("san", 4)
        err = pda("runs", "--delete", "--yes", code=1).err
        assert snapshot(".").items() >= before.items() and len(left()) == 5
    assert all(text in err for text in ("Deleted 1 run", "in progress", "notes.txt", "is a link"))
