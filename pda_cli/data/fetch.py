"""Downloading one file, with resume."""

from pathlib import Path
from urllib.parse import urlsplit

import requests

from pda_cli.console import progress, say
from pda_cli.errors import PdaError
from pda_cli.files import file_digest

CONNECT_SECONDS = 5
STALL_SECONDS = 30
# Attempts in a row that may end without getting further into the file.
PATIENCE = 2


class MirrorError(PdaError):
    """This mirror failed; another may not."""


def fetch(url: str, path: Path, md5: str | None, max_bytes: int) -> None:
    """Leave the whole file at `path`. What arrives before a failure is kept for the next call."""
    part = path.with_suffix(".part")
    if path.exists():
        return
    furthest = _size(part)
    failures = 0
    while True:
        try:
            _receive(url, part, max_bytes)
            break
        except requests.RequestException as error:
            failures = 0 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if failures >= PATIENCE or not furthest:
                cause = "the connection dropped or stalled" if furthest else f"no answer ({type(error).__name__})"
                raise MirrorError(cause) from error
            say(f"The connection dropped or stalled at {_size(part):,} bytes; resuming.")
    if md5 and (actual := file_digest(part, "md5")) != md5:
        part.unlink()
        raise MirrorError(f"wrong checksum (md5 {actual}, expected {md5})")
    part.replace(path)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _receive(url: str, part: Path, max_bytes: int) -> None:
    have, version = _size(part), part.with_suffix(".version")
    headers = {"Accept-Encoding": "identity"}  # ranges count the bytes as they are stored
    if have:
        headers["Range"] = f"bytes={have}-"
        if _size(version):
            headers["If-Range"] = version.read_text()  # a file that has changed is sent whole
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS)) as reply:
        span = reply.headers.get("Content-Range", "")
        resumed = reply.status_code == 206 and span.startswith(f"bytes {have}-")
        if have and reply.status_code in (206, 416) and not resumed:
            if span != f"bytes */{have}":  # which would mean that every byte is here already
                part.unlink()
                _receive(url, part, max_bytes)
            return
        if reply.status_code != 200 and not resumed:
            raise MirrorError(f"HTTP {reply.status_code} {reply.reason}")
        if "text/html" in reply.headers.get("Content-Type", ""):
            raise MirrorError("it sent a web page, such as a quota or sign-in notice, instead of the archive")
        done = have if resumed else 0
        length = reply.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else None
        tag = reply.headers.get("ETag", "W/")
        version.write_text(reply.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
        title = f"Downloading from {urlsplit(url).hostname}, MB"
        with part.open("ab" if resumed else "wb") as file, progress(title, total, done, unit=10**6) as update:
            for chunk in reply.iter_content(2**16):
                done += len(chunk)
                if max(done, total or 0) > max_bytes:
                    file.truncate(0)
                    raise MirrorError(f"the file is over the limit of {max_bytes // 10**6:,} MB for this data set")
                file.write(chunk)
                update(done)
        if total and done < total:
            raise requests.ConnectionError("the body ended early")
