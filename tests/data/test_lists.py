"""Label files as Kaggle, pandas and spreadsheets write them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import image_bytes, put, rows
from hypothesis import given
from hypothesis import strategies as st

from pda_cli.data import textfiles
from pda_cli.data.lists import read_list
from pda_cli.errors import PdaError


def read(text, *images, name="list.csv", **options):
    for image in images:
        put(Path(image))
    items = read_list(put(Path(name), text.encode()), **options)[0]
    return [(Path(path).relative_to(Path.cwd()).as_posix(), label) for path, label in items]


@pytest.mark.parametrize(
    "text",
    [
        "desk lamp/my photo.jpg 0\nmug/b, c.PNG 1\n",
        "mug/b, c.PNG 1\ndesk lamp/my photo.jpg 0\n",
        "desk lamp/my photo.jpg   desk lamp\nmug/b, c.PNG Mug",
        "\ufeffdesk lamp/my photo.jpg\t7\r\n\r\nmug/b, c.PNG\t3\r\n",
        "desk lamp/my photo.jpg\t0\rmug/b, c.PNG\t1\r",
        'path,label\ndesk lamp/my photo.jpg,0\n"mug/b, c.PNG",1\n,\n',
        "desk lamp/my photo.jpg,0\nmug/b, c.PNG,1\n",
        "My images, 2026\n\nFile;Label\ndesk lamp/my photo.jpg; DESK_LAMP\nmug/b, c.PNG;mug;\n",
        'id,Class,file,size\n1,desk lamp,desk lamp/my photo.jpg,9\n2,mug,"mug/b, c.PNG",9\n',
        "0\tdesk lamp/my photo.jpg\n1\tmug/b, c.PNG\n",
        'path label\n"./desk lamp/my photo.jpg" 0.0\n# a comment\nmug\\b, c.PNG 1.0\n',
        'sep=,\n,image,note,label\n0,desk lamp/my photo.jpg,"two\nlines",desk lamp\n1,"mug/b, c.PNG",,mug\n',
        'image_id,breed\nmy photo,desk lamp\n"b, c",mug\n',
        "Labels for the shop\nid;desk lamp;mug\nMY PHOTO.JPG;1;0\nb, c.png;0;1\n",
        "path split label\ndesk lamp/my photo.jpg train 0\nmug/b, c.PNG test 1",
    ],
)
def test_list_files_as_people_save_them(text):
    clean = [("data/desk lamp/my photo.jpg", "desk lamp"), ("data/mug/b, c.PNG", "mug")]
    assert sorted(read(text, *dict(clean), name="data/list.txt")) == clean


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("id,label\nmug,mug\nbike,bike\n", ["mug", "bike"]),
        ("label,id\nbike,mug\nmug,bike\n", ["bike", "mug"]),
        ("image,label\nmug.jpg,0\nbike.jpg,1\n", ["0", "1"]),
        ("mug.jpg 3\nbike.jpg 3\n", ["3", "3"]),
        ("image;label\nmug.jpg;-1,0\nbike.jpg;+1,0\n", ["-1", "1"]),
        ("id,image\n17,mug.jpg\n18,bike.jpg\n", [None, None]),
        (",image\n0,mug.jpg\n1,bike.jpg\n", [None, None]),
        ("image,width,height\nmug.jpg,4,4\nbike.jpg,4,4\n", [None, None]),
        ("image,label\nmug.jpg,\nbike.jpg,NaN\n", [None, None]),
        ("mug\nbike\n", [None, None]),
        ("image,subset\nmug.jpg,train\nbike.jpg,test\n", [None, None]),
        ("image,species,notes\nmug.jpg,,old\nbike.jpg,,new\n", [None, None]),
        ("mask,image,name\nbike.jpg,mug.jpg,a\nmug.jpg,bike.jpg,b\n", ["a", "b"]),
        ("filename, other, target\nmug.jpg, True, False\nbike.jpg, False, True\n", ["other", "target"]),
        ('"image"\t"label"\n"1"\t"mug.jpg"\t"a"\n"2"\t"bike.jpg"\t"b"\n', ["a", "b"]),
        ('image, label\n"mug.jpg", "cat, big"\n"bike.jpg", "b"\n', ["cat, big", "b"]),
        ("My labels,\nphoto_id,breed\nmug,a\nbike,b\n", ["a", "b"]),
        ("mug.jpg,01\nbike.jpg,02\n", ["01", "02"]),
        ("mug.jpg Boeing 747\nbike.jpg none\n", ["Boeing 747", "none"]),
    ],
)
def test_lists_beside_a_flat_folder(text, labels):
    assert read(text, "mug.jpg", "bike.jpg") == list(zip(["mug.jpg", "bike.jpg"], labels, strict=True))


@pytest.mark.parametrize("header", [",photo_id,label", '"","id","label"', "id,image_id,label", "row,key,label"])
def test_row_numbers_are_not_taken_for_ids(header):
    listed = read(f"{header}\n0,3,d\n1,1,b\n2,9,gone\n3,0,a\n4,2,c", *(f"{number}.jpg" for number in range(5)))
    assert sorted(listed) == [("0.jpg", "a"), ("1.jpg", "b"), ("2.jpg", "c"), ("3.jpg", "d"), ("9", "gone")]


def test_folders_of_patients_are_not_classes():
    images = [f"p{number}/a.jpg" for number in range(4)]
    assert [label for _, label in read("".join(f"{p},{i // 2}\n" for i, p in enumerate(images)), *images)] == [*"0011"]


def test_a_first_id_that_is_missing_is_not_taken_for_the_header():
    assert [label for _, label in read("photo,breed\ngone,a\nmug,b\nbike,c", "mug.jpg", "bike.jpg")] == ["a", "b", "c"]


def test_bare_ids_find_their_folder():
    images = ["train/001.jpg", "train/002.jpg", "train/003.jpg", "test/001.jpg", "test/002.jpg"]
    assert dict(read("id,label\n1,a\n2,b\n3,a", *images, name="labels.csv")).keys() == set(images[:3])
    assert dict(read("id,label\n001,a\n002,b", name="test_labels.csv")).keys() == set(images[3:])
    assert dict(read("id\n1\n2", root=Path("test"))).keys() == set(images[3:])
    assert "train/003.jpg" not in dict(read("id,label\n1,a\n2,b\n3,a", name="test.csv"))
    with pytest.raises(PdaError, match=r"'1' could be .* --root"):
        read("id,label\n1,a\n2,b")
    assert dict(read("img,classname\n1.png,pen\n1.png,mug", "x/pen/1.png", "x/mug/1.png"))["x/pen/1.png"] == "pen"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mug/a.jpg 0\nmug/b.jpg 1\npen/c.jpg 2\ncup/d.jpg 3", "line 2: label 1 conflicts"),
        ('image,label\nmug/a.jpg,"mug\npen/c.jpg,pen', "line 2: .* quote left open"),
        ("1 mug/a.jpg\n2 mug/b.jpg\n3 pen/c.jpg", "row numbers or labels"),
        ("image,label,,image,label\nmug/a.jpg,mug,,pen/c.jpg,pen", "2 columns headed label"),
        ("image,x,y,species\nmug/a.jpg,3,4,mug", "which of .'x', 'y', 'species'"),
        ("file,mug,pen\nmug/a.jpg,1,0\npen/c.jpg,1,1", "line 3: 2 classes are marked"),
        ("mug/a.jpg cup 0.9", "line 1: cannot tell which"),
        ("mug/a.jpg 0\npen/c.jpg", "line 2: no label"),
        *(
            (f"image,label\nmug/a.jpg,mug\npen/c.jpg,{gap}", "line 3: no label")
            for gap in ("#N/A", "NaN", "NA", "?", "#REF!", "null")
        ),
        ("mug/a.jpg mug\nmug/a.jpg pen", "different labels"),
        ("mug/a.jpg Cup\nmug/b.jpg cup", "several ways"),
        ("mug/a.jpg 0\nmug/gone.jpg 0", "line 2: mug/gone.jpg"),
        ("mug/a.jpg 0\nnot an entry", "line 2: expected"),
        ("mug/a.pdf 0\nmug/a.jpg 0", "line 1: expected"),
        ("mug/a.jpg,0,train", "which of"),
        ("mug/a.jpg 0 0\npen/c.jpg 1 0", "line 1: cannot tell which"),
        ("mug/a.jpg mug train\npen/c.jpg pen test", "line 1: cannot tell which"),
        ("mug/a.jpg mug 0\npen/c.jpg pen 1", "line 1: cannot tell which"),
        ("image,label\nmug/a.jpg,nuts, bolts", "line 2: more cells"),
        ("0,mug/a.jpg\n1,mug/b.jpg", "row numbers or labels"),
        ("id,label\nx,mug\ny,pen", "No column"),
    ],
)
def test_ambiguous_lists_are_refused_by_line(text, message):
    with pytest.raises(PdaError, match=message):
        read(text, "mug/a.jpg", "mug/b.jpg", "pen/c.jpg", "cup/d.jpg")


def test_text_that_is_not_utf8_or_is_over_the_limit_is_refused(monkeypatch):
    with pytest.raises(PdaError, match="not UTF-8"):
        read_list(put(Path("list.txt"), "a.jpg 0".encode("utf-16")))
    monkeypatch.setattr(textfiles, "MAX_BYTES", 5)
    with pytest.raises(PdaError, match="limit"):
        read("a.jpg 0")


@pytest.mark.parametrize(
    ("classes", "numbers", "labels"),
    [
        ("cat\r\nbig dog\r\nfox", (0, 1), ["cat", "big dog"]),
        ("cat\nbig dog\nfox", (1, 3), ["cat", "fox"]),
        ("1 cat\n2 big dog\n3 fox", (1, 2), ["cat", "big dog"]),
        ("id,name\n0,cat\n1,big dog\n2,fox", (1, 2), ["big dog", "fox"]),
        ("# mine\ncat\nbig dog", (0, 1), ["cat", "big dog"]),
        ("cat,0\nbig dog,1\nfox,2", (1, 2), ["big dog", "fox"]),
    ],
)
def test_classes_txt_names_the_numbers(classes, numbers, labels):
    put(Path("classes.txt"), classes.encode())
    assert list(dict(read("a.jpg {}\nb.jpg {}".format(*numbers), "a.jpg", "b.jpg")).values()) == labels


def test_numbering_that_could_start_at_0_or_1_is_named_unless_something_settles_it():
    put(Path("classes.txt"), b"cat\ndog\nfox")
    with pytest.raises(PdaError, match="from 0 or from 1, so 1 is 'dog' or 'cat'"):
        read("a.jpg 1\nb.jpg 2", "a.jpg", "b.jpg")
    assert read("a.jpg 1", numbers={0: "cat", 1: "dog"}) == [("a.jpg", "dog")]
    assert read("cat/a.jpg 1", "cat/a.jpg") == [("cat/a.jpg", "cat")]
    with pytest.raises(PdaError, match="is 'cat' in classes"):
        read("fox/a.jpg 0", "fox/a.jpg")


def test_a_flat_targets_numbers_are_those_of_the_sources_list(pda):
    for number, name in enumerate(("pen/1.png", "mug/1.png", "flat/1.png")):
        put(Path(name), image_bytes(number))
    Path("s.txt").write_text("pen/1.png 0\nmug/1.png 1")
    Path("t.txt").write_text("flat/1.png 0")
    assert pda("split", "--source", "s.txt", "--target", "t.txt", "--json").json["target_classes"] == ["pen"]
    Path("s.txt").write_text("pen/1.png pen\nmug/1.png mug")
    assert "list the classes in classes.txt" in pda("split", "--source", "s.txt", "--target", "t.txt", code=1).err


def test_a_path_that_exists_as_written_wins_and_a_missing_one_keeps_its_row(pda, toy):
    run_id = pda(*toy.train("sieve")).json["run_id"]
    shutil.copytree(toy.target, "photos")
    Path("list.txt").write_text(f"{toy.target}/red/000.png\nphotos/red/001.png\nphotos/red/gone.png\n")
    labelled = rows(pda("predict", run_id, "list.txt", "--root", toy.source).out)
    assert not any(str(toy.source) in row["path"] for row in labelled)
    assert sorted(row["predicted"] for row in labelled) == ["", "red", "red"]


@given(
    st.lists(
        st.sampled_from(["mug", "desk lamp", "nuts, bolts", "a;b", "é|猫", 'say "x" now']), min_size=1, max_size=5
    ),
    st.sampled_from(",;\t|"),
    st.permutations(["image", "label", "note"]),
    st.booleans(),
    st.booleans(),
)
def test_whatever_pandas_writes_is_read(labels, separator, order, index, bare):
    images = [f"im {number}.jpg" for number in range(len(labels))]
    frame = pd.DataFrame(
        {"image": [name[:-4] if bare else name for name in images], "label": labels, "note": "a, b;\nc"}
    )
    assert read(frame[list(order)].to_csv(sep=separator, index=index), *images) == list(
        zip(images, labels, strict=True)
    )
