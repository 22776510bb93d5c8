"""Help, completion and the caches."""

import os

from helpers import put, run_process

from pda_cli.cli.help import EXAMPLES


def test_each_commands_help_ends_with_an_example_of_its_own_options(pda):
    for name, example in EXAMPLES.items():
        body, _, last = " ".join(pda(name, "--help").out.split()).rpartition("Example: ")
        assert last == f"pda {name} {example}" and all(word in body for word in example.split() if word[:2] == "--")
    assert "─ Task ─" in pda("train", "--help").out


def test_the_shell_completes_options():
    asked = {"_PDA_COMPLETE": "complete_bash", "COMP_WORDS": "pda sweep --tri", "COMP_CWORD": "2"}
    assert run_process(env=os.environ | asked).stdout.split() == ["--trials"]


def test_clearing_the_caches_leaves_data_runs_and_other_files(pda, toy, home):
    run = pda(*toy.train("sieve")).json
    made = {folder.name for folder in (home / "cache").iterdir()}
    kept = [put(home / "cache/notes/mine.txt"), put(home / "data/office31/a.bmp")]
    put(home / "cache/features/large", bytes(3 * 10**6))
    assert "(3 MB;" in pda("list").out and made <= set(pda("cache").out.split())
    assert "Freed 3 MB" in pda("cache", "--clear").out
    assert [folder.name for folder in (home / "cache").iterdir()] == ["notes"] and all(path.exists() for path in kept)
    assert pda("evaluate", run["run_id"], "--json").json["accuracy"] == run["accuracy"]
