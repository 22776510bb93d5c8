"""`pda download` against loopback servers, and `--from` against the layouts that copies have."""

import dataclasses
import errno
import hashlib
import io
import os
import shutil
import socket
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import image_bytes, put, snapshot

from pda_cli.data import archives, fetch, install
from pda_cli.data.catalogue import DATASETS

CLASSES = ("back_pack", "bike", "mug")
DOMAINS = ("amazon", "dslr", "webcam")
PADDING = b"".join(
    hashlib.sha256(str(n).encode()).digest() for n in range(12_000)
)  # so that there is something to resume


def files(pattern="{domain}/images/{label}/{n}.jpg", shift=0):
    places = [(domain, label, n) for domain in DOMAINS for label in CLASSES for n in range(2)]
    return {
        pattern.format(domain=d, Domain=d.title(), label=c, n=n): image_bytes(i + shift)
        for i, (d, c, n) in enumerate(places)
    }


def pack(members, kind="tar.gz"):
    out = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=out, mode="w:gz" if kind == "tar.gz" else "w") as archive:
            for name, content in members.items():
                info = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo(name)
                info.size = 0 if info is content else len(content)
                archive.addfile(info, io.BytesIO(b"" if info is content else content))
    return out.getvalue()


ARCHIVE = pack(files() | {"padding.bin": PADDING})


@pytest.fixture(autouse=True)
def mirrors(monkeypatch):
    """A miniature Office-31, whose mirrors the test fills in."""
    dataset = dataclasses.replace(DATASETS["office31"], mirrors=[[{"url": "http://127.0.0.1:9/unused"}]])
    table = {label: {"class": label} for label in CLASSES}
    for domain in DOMAINS:
        for label in CLASSES:
            digests = sorted(hashlib.sha256(files()[f"{domain}/images/{label}/{n}.jpg"]).hexdigest() for n in range(2))
            table[label] |= {
                domain: "2",
                f"{domain}_digest": hashlib.sha256("".join(digests).encode()).hexdigest()[:16],
            }
    vars(dataset)["table"] = table
    monkeypatch.setitem(DATASETS, "office31", dataset)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fetch, "STALL_SECONDS", 0.5)
    return dataset.mirrors


class Handler(BaseHTTPRequestHandler):
    """The path says how to misbehave."""

    def do_GET(self):
        habits, body = self.path.strip("/").split("+"), ARCHIVE
        self.server.ranges.append(self.headers.get("Range"))
        first = len(self.server.ranges) == 1
        if "missing" in habits:
            return self.send_error(404)
        body = (
            b"<html>Quota exceeded</html>"
            if {"page", "disguised"} & set(habits)
            else body[:-99]
            if "short" in habits
            else body
        )
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and "norange" not in habits else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html; charset=utf-8" if "page" in habits else "application/octet-stream")
        self.send_header("Content-Length", str(10**12 if "huge" in habits else len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        broken = (first and {"drop", "stall"} & set(habits)) or "dead" in habits
        self.wfile.write(body[start : len(body) // 2 if broken else None])
        if broken and "stall" in habits:
            time.sleep(1)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(mirrors):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.ranges, server.handle_error = [], lambda *arguments: None
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def use(*habits, md5=None):
        mirrors[:] = [[{"url": f"http://127.0.0.1:{server.server_port}/{habit}", "md5": md5}] for habit in habits]
        return server.ranges

    yield use
    server.shutdown()
    server.server_close()


def assert_whole(home):
    folder = home / "data" / "office31"
    assert {str(p.relative_to(folder)): data for p, data in snapshot(folder).items()} == files(
        "{domain}/{label}/{n}.jpg"
    )
    assert not (home / "data" / ".work" / "office31").exists()


@pytest.mark.parametrize("habit", ["drop", "stall", "drop+norange"])
def test_a_broken_connection_resumes(pda, serve, home, habit):
    ranges = serve(habit, md5=hashlib.md5(ARCHIVE).hexdigest())
    pda("download", "office31")
    assert_whole(home)
    assert ranges[0] is None and int(ranges[1][6:-1]) > 100_000 and len(ranges) == 2
    assert "already" in pda("download", "Office-31").out and len(ranges) == 2


def test_mirrors_are_tried_in_turn(pda, serve, home):
    serve("missing", "page", "disguised", "short", "dead", "good")
    pda("download", "office31")
    assert_whole(home)


@pytest.mark.parametrize(
    ("habit", "md5", "cause"),
    [("missing", None, "HTTP 404"), ("page", None, "web page"), ("disguised", None, "not a whole tar or zip")]
    + [
        ("good", "0" * 32, "wrong checksum"),
        ("short", None, "cut short"),
        ("dead", None, "dropped"),
        ("huge", None, "limit"),
    ],
)
def test_a_failed_download_names_the_cause_and_installs_nothing(pda, serve, home, habit, md5, cause):
    serve(habit, md5=md5)
    error = pda("download", "office31", code=1).err
    assert cause in error and "--from" in error and not (home / "data" / "office31").exists()


def test_no_answer_gives_the_remedy(pda, mirrors):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirrors[:] = [[{"url": f"http://127.0.0.1:{closed.getsockname()[1]}/x"}]]
        error = pda("download", "office31", code=1).err
    assert "no answer" in error and "pda download office31 --from" in error


def test_ctrl_c_keeps_what_arrived(pda, serve, home, monkeypatch):
    ranges = serve("good")
    iterate = fetch.requests.Response.iter_content

    def interrupted(self, size):
        yield next(iterate(self, size))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fetch.requests.Response, "iter_content", interrupted)
        assert "Interrupted" in pda("download", "office31", code=1).err
    pda("download", "office31")
    assert_whole(home)
    assert ranges == [None, "bytes=65536-"]


def test_two_downloads_at_once_fetch_once(serve, home):
    ranges = serve("good")
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: install.install(DATASETS["office31"], []), range(2))) == [False, True]
    assert_whole(home)
    assert len(ranges) == 1


def test_a_full_disk_harms_no_good_copy(pda, home, monkeypatch):
    pda("download", "office31", "--from", put(Path("a.tgz"), ARCHIVE))
    before = snapshot(home / "data" / "office31")

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", full)
        assert "disk is full" in pda("download", "office31", "--from", "a.tgz", "--force", code=1).err
    pda("download", "office31", "--from", put(Path("b.tgz"), ARCHIVE[:-500]), "--force", code=1)
    assert snapshot(home / "data" / "office31") == before
    pda("download", "office31", "--from", "a.tgz", "--force")
    assert_whole(home)


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "folder"])
@pytest.mark.parametrize("pattern", ["{domain}/images/{label}/{n}.jpg", "./x/data/Office 31/{Domain}/{label}/{n}.jpg"])
def test_any_usual_layout_imports_and_the_users_files_stay(pda, home, kind, pattern):
    members = files(pattern) | {"__MACOSX/amazon/bike/._0.jpg": b"x", "README.txt": b"x"}
    if kind == "folder":
        for name, content in members.items():
            put(Path("mine/copy", name), content)
    else:
        put(Path("mine/copy"), pack(members, kind))
    before = snapshot("mine")
    pda("download", "office31", "--from", "mine/copy")
    assert_whole(home)
    assert snapshot("mine") == before


def test_an_archive_for_each_domain(pda, home):
    for domain in DOMAINS:
        members = {name.removeprefix(f"{domain}/"): data for name, data in files().items() if name.startswith(domain)}
        put(Path(f"zips/{domain}.zip"), pack(members, "zip"))
    assert (
        "for webcam" in pda("download", "office31", "--from", "zips/amazon.zip", "--from", "zips/dslr.zip", code=1).err
    )
    pda("download", "office31", "--from", "zips")
    assert_whole(home)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (dict(list(files().items())[1:]), "amazon/back_pack has 1 images, expected 2"),
        (files() | {"dslr/images/mug/0.jpg": image_bytes(999)}, "dslr/mug has images that differ"),
        (files(shift=100) | {"dslr/images/mug/0.jpg": b"junk"}, "cannot be read"),
        ({"cats/1.jpg": b""}, "Found no folder"),
    ],
)
def test_a_copy_is_checked_by_its_contents(pda, home, members, cause):
    assert cause in pda("download", "office31", "--from", put(Path("a.tar"), pack(members, "tar")), code=1).err
    assert not (home / "data" / "office31").exists()


def test_a_copy_saved_again_is_accepted_with_a_warning(pda):
    assert "other bytes" in pda("download", "office31", "--from", put(Path("a.zip"), pack(files(shift=100), "zip"))).err


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize("name", ["../../../../../../out.jpg", "{here}/out.jpg", "a\\..\\..\\out.jpg"])
def test_members_cannot_land_outside(pda, tmp_path, kind, name):
    archive = put(Path("a"), pack({name.format(here=tmp_path): b"x"} | files(), kind))
    assert "outside its folder" in pda("download", "office31", "--from", archive, code=1).err
    assert not list(tmp_path.rglob("out.jpg"))


def test_a_link_leads_no_member_outside(pda, tmp_path, home):
    link = tarfile.TarInfo("door")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    pda(
        "download",
        "office31",
        "--from",
        put(Path("a.tar"), pack({"door": link, "door/out.jpg": b"x"} | files(), "tar")),
    )
    assert not list(tmp_path.rglob("out.jpg"))
    assert_whole(home)


def test_oversized_archives_are_refused(pda, monkeypatch):
    put(Path("a.tgz"), ARCHIVE)
    with monkeypatch.context() as patch:
        patch.setattr(archives, "MAX_MEMBERS", 5)
        assert "over the limit" in pda("download", "office31", "--from", "a.tgz", code=1).err
    monkeypatch.setattr(install, "size_limit", lambda dataset: 100_000)
    assert "over the limit" in pda("download", "office31", "--from", "a.tgz", code=1).err


def test_a_data_set_that_lost_images_is_not_taken_for_whole(pda, home, monkeypatch):
    from pda_cli.data.catalogue import DOMAINS as NAMED

    monkeypatch.setitem(NAMED, "amazon", DATASETS["office31"])
    pda("download", "office31", "--from", put(Path("a.tgz"), ARCHIVE))
    os.remove(home / "data/office31/amazon/mug/0.jpg")
    assert "--force" in pda("split", "--source", "amazon", "--target", "webcam", code=1).err


def test_installing_again_from_the_installed_copy_loses_nothing(pda, home):
    pda("download", "office31", "--from", put(Path("a.tgz"), ARCHIVE))
    folder = home / "data/office31"
    mine = {
        "notes.txt": b"n",
        "amazon/mug/labels.csv": b"l",
        "mine/1.jpg": image_bytes(7),
        "amazon/extra/2.jpg": image_bytes(8),
    }
    for name, content in mine.items():
        put(folder / name, content)
    assert "Kept 4 file(s)" in pda("download", "office31", "--from", folder, "--force").err
    assert {name: (folder / name.replace("amazon/extra", "kept/amazon/extra")).read_bytes() for name in mine} == mine
    assert not (folder / "amazon/extra").exists()
