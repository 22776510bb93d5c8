"""What a run on one's own images adds: flags, open-set scores, the thumbnail page and sorted copies."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import draw_domain, predictions, put, rows, snapshot
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

from pda_cli import api
from pda_cli.data.images import Images
from pda_cli.data.sorting import folder_names
from pda_cli.engine.labelling.review import review_page
from pda_cli.runs.record import Record
from pda_cli.runs.scoring import Predictions


def answers(predicted, names, strangeness=None, confidence=None, unadapted=None, classes="abc"):
    n = len(predicted)
    strangeness = np.zeros(n) if strangeness is None else np.array(strangeness)
    confidence = 1 - strangeness if confidence is None else np.array(confidence)
    unadapted = np.array(unadapted or predicted)
    paths = [f"{index}.png" for index in range(n)]
    return Predictions(list(classes), paths, np.array(predicted), confidence, list(names), strangeness, unadapted)


def test_open_set_scores_follow_their_definitions():
    # a: one right, one flagged. b: right. Of the three strangers two are flagged.
    summary = answers([0, 0, 1, 0, 1, 2], "aabxxy", [0.1, 0.6, 0.2, 0.9, 0.7, 0.3]).summary()
    assert (summary["accuracy"], summary["class_mean_accuracy"], summary["n_unknown"]) == (100, 100, 3)
    assert summary["h_score"] == pytest.approx(100 * 2 * 0.75 * (2 / 3) / (0.75 + 2 / 3))
    assert summary["class_counts"] == {"a": 1, "b": 1, "c": 1}
    assert answers([0, 1], "ab").summary()["h_score"] is None
    alone = answers([0, 1], "xy", [0.9, 0.1]).summary()
    assert (alone["accuracy"], alone["h_score"], alone["unknown_recall"]) == (None, None, 50)


@given(st.lists(st.sampled_from([0, 0.2, 0.7, 1]), min_size=5, max_size=30))
def test_auroc_matches_scikit_learn(scores):
    names = ["x" if index % 3 else "a" for index in range(len(scores))]
    expected = 100 * roc_auc_score([name == "x" for name in names], scores)
    assert answers([0] * len(scores), names, scores).summary()["auroc"] == pytest.approx(expected)


def test_a_small_class_is_named_if_it_is_sure():
    found = answers([0] * 43 + [1] * 4 + [2], [None] * 48, confidence=[0.99] * 47 + [0.4])
    assert found.estimated_classes() == ["a", "b"]


def test_a_collapse_is_named_and_a_one_class_target_is_not():
    (warning,) = answers([1] * 9, [None] * 9, unadapted=[0, 1, 2] * 3).warnings()
    assert "100% of the images into one class, 'b'" in warning and "33% there" in warning
    assert not answers([1] * 9, [None] * 9, unadapted=[1, 1, 2] * 3).warnings()


def test_a_run_that_collapses_says_so_and_is_not_sure(pda, toy):
    Path("stuck.py").write_text(
        "from pda_cli.methods.base import Method\n"
        "class Stuck(Method):\n"
        "    def losses(self, batch):\n"
        "        return {'first': -self.network(batch.inputs).logits.log_softmax(1)[:, 0].mean()}\n"
    )
    trained = pda(*toy.train("stuck.py:Stuck"))
    assert "Warning: This run puts 100% of the images into one class, 'blue'" in trained.err
    assert "one class" in Path(trained.json["run_dir"], "review.html").read_text()
    assert max(float(r["confidence"]) for r in predictions(trained.json["run_dir"]) if r["label"] != "blue") < 0.2


def test_open_set_lets_strangers_in_and_scores_them(pda, toy):
    shutil.copytree(toy.target, "photos")
    draw_domain(Path("photos"), ["purple"], 5, seed=3)
    assert "--open-set" in pda(*toy.train("sieve", target="photos"), code=1).err
    made = pda("split", *toy.task("photos"), "--open-set", "--out", "lists", "--json").json
    assert (made["n_target"], made["target_classes"], made["stranger_classes"]) == (
        41,
        ["blue", "green", "red"],
        ["purple"],
    )
    trained = pda(*toy.train("sieve", "--open-set", target="photos")).json
    assert trained["accuracy"] == 100 and trained["auroc"] > 90 and "purple" not in trained["per_class"]
    assert sum(row["label"] == "purple" for row in predictions(trained["run_dir"])) == 5
    listed = pda(*toy.train("sieve", "--open-set", source="lists/source.txt", target="lists/target.txt")).json
    assert listed["run_id"] == trained["run_id"]
    for again in (
        pda("evaluate", trained["run_id"], "--json").json,
        api.evaluate(trained["run_id"], Path("photos"), open_set=True),
    ):
        assert (again["h_score"], again["auroc"]) == (trained["h_score"], trained["auroc"])
    (row,) = rows(pda("report", "--format", "csv").out)
    assert float(row["h_score"]) == trained["h_score"] and "H-score" in pda("report").out
    assert "confusion" in pda("report", "--format", "html").out.lower()


def pictures(page):
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in re.findall(r'base64,([^"]+)"', page)]


def test_the_page_shows_each_class_beside_its_source_and_keeps_names_as_text(pda, toy):
    shutil.copytree(toy.source, "shop")
    Path("shop/red").rename('shop/<img src=x onerror="alert(1)">')
    out = pda(*[part for part in toy.train("sieve", "--unlabelled", source="shop") if part != "--json"]).out
    page = Path(out.rpartition("Thumbnails: ")[2].strip()).read_text()
    assert "<img src=x" not in page and not re.search(r'(src|href)="(?!data:|#)', page)
    sections = page.partition('id="doubts"')[0].split("<h3>")[1:]
    for section, channel in zip(sorted(sections), (0, 2, 1), strict=True):
        assert "12 images" in section and section.count('class="source"') == 2
        assert [np.asarray(image).mean((0, 1)).argmax() for image in pictures(section)] == [channel] * 14


def test_the_page_does_not_grow_with_the_target(toy):
    image, n = str(toy.source / "red/000.png"), 50_000
    classes = [f"class {k}" for k in range(100)]
    source, target = Images([image] * 100, ["d"] * 100, classes), Images([image] * n, ["d"] * n, [None] * n)
    found = answers(list(np.arange(n) % 100), [None] * n, np.linspace(0, 1, n), classes=classes)
    page = review_page(Record.model_construct(n_target=n, method="m", source="s", target="t"), source, target, found)
    assert page.count("<h3>") == 100 and page.count("<img") < 800 and "Flagged (25,000)" in page


def test_sort_into_copies_every_image_once_and_overwrites_nothing(pda, toy):
    run = pda(*toy.train("sieve")).json["run_dir"]
    shutil.copytree(toy.target, "new")
    put(Path("new/more/000.png"), (toy.target / "red/001.png").read_bytes())
    mine, before = put(Path("sorted/red/002.png"), b"mine"), snapshot("new")
    labelled = rows(pda("predict", run, "new", "--sort-into", "sorted").out)
    copies = snapshot("sorted")
    assert copies.pop(mine) == b"mine" and snapshot("new") == before
    assert sorted((path.parent.name, data) for path, data in copies.items()) == sorted(
        ("_unknown" if row["unknown"] == "true" else row["predicted"], Path(row["path"]).read_bytes())
        for row in labelled
    )
    assert "Copied 0 image(s) into sorted; 37 were there" in pda("predict", run, "new", "--sort-into", "sorted").err
    assert "inside the input" in pda("predict", run, "new", "--sort-into", "new/sorted", code=2).err
    assert "run's folder" in pda("predict", run, "new", "--sort-into", Path(run, "sorted"), code=2).err


@given(st.lists(st.text("aA_./\\: -2", min_size=1, max_size=3) | st.just("_Unknown"), unique=True))
def test_any_classes_get_distinct_plain_folders(classes):
    names = folder_names(classes)
    assert len({name.lower() for name in names.values()}) == len(classes) + 1
    assert not any(re.search(r"[/\\:]|^\.", name) for name in names.values())
