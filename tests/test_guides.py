"""The guides' commands, as they are printed but at a small size."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, rows

SMALL = ["--backbone", "small-cnn", "--set", "image_size=16", "--device", "cpu"]
TABLES = "main.tex", "ablation.tex"


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line) for block in blocks for line in block.splitlines()]


def test_label_your_own_photos(pda, toy):
    shutil.copytree(toy.source, "catalogue")
    for folder, pattern in (("shop_photos", "*/00*.png"), ("more_photos", "*/01*.png")):
        Path(folder).mkdir()
        for image in toy.target.glob(pattern):
            shutil.copy(image, Path(folder, f"{image.parent.name}-{image.name}"))
    run = None
    for _, *words in commands("guide-photos.md"):
        out = pda(*(run if word == "RUN" else word for word in words), *SMALL * (words[0] == "train")).out
        run = run or next(iter(re.findall(r"^Run: (.*)", out, re.MULTILINE)), None)
    assert Path(run, "review.html").exists()
    assert [path.name.startswith(path.parent.name) for path in Path("sorted").rglob("*.png")] == [True] * 30
    later = rows(Path("more.csv").read_text())
    assert [Path(row["path"]).name.startswith(row["predicted"]) for row in later] == [True] * 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_put_your_method_in_a_papers_table(pda, toy):
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(toy.source.parent, "suite")
    Path("suite/benchmark.toml").write_text('tasks = ["shop:photos"]')
    smaller = {"office31": "suite", "amazon:webcam": "suite/shop:suite/photos", "12": "3", "0,1,2": "0,1"}
    for program, *words in commands("guide-paper.md"):
        if program == "pda":
            pda(*map(smaller.get, words, words), *[*SMALL, "--steps", 5, "--workers", 1] * (words[0] == "sweep"))
        else:
            subprocess.run([program, *words], check=True, capture_output=True)
    assert Path("best.toml").read_text().count("best of 3") == 3 and Path("paper.pdf").stat().st_size > 10_000
    main, ablation = (re.findall(r"^(.*?) & .* \$\\pm\$", Path(name).read_text(), re.M) for name in TABLES)
    assert [name.strip("{}") for name in main] == ["Source only", "SAN", "MCC"] and len(ablation) == 3


def test_every_link_in_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], page
