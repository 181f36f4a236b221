"""One attempt at a file, from a web server or from Google Drive, going on from what the last one left."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from requests import Response

TIMEOUT = 60.0
"""Seconds that a server may stay silent."""
CHUNK = 1 << 16
WEB_PAGE = "it is a web page, perhaps a login or quota notice"
GDOWN_VERSION = 7
"""The oldest release that we know to time out, and to check the part that a server sends when resuming."""
INSTALL_GDOWN = f"pip install 'gdown>={GDOWN_VERSION}'"


def is_web_page(start: bytes) -> bool:
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    return text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml"))


def _version(response: "Response") -> str:
    """What tells this content from another at the same address, as If-Range takes it (RFC 9110, 13.1.5)."""
    tag = response.headers.get("ETag", "")
    if tag and not tag.startswith("W/"):
        return tag
    return response.headers.get("Last-Modified", "")


def _is_encoded(response: "Response") -> bool:
    """If so, the server counts other bytes than those that reach the disk."""
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _is_the_rest(response: "Response", offset: int) -> bool:
    span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if not span or _is_encoded(response):
        return False
    first, last, total = map(int, span.groups())
    return first == offset and last == total - 1


def _body(response: "Response") -> Iterator[bytes]:
    """Refuses a web page now, before it can take the place of the part that has arrived."""
    chunks = response.iter_content(CHUNK)
    start = next(chunks, b"")
    if is_web_page(start):
        raise OSError(WEB_PAGE)
    return chain([start], chunks)


def _append(draft: Path, chunks: Iterator[bytes]) -> None:
    with draft.open("ab") as file:
        file.writelines(chunks)


def from_url(url: str, draft: Path, *, has_hash: bool) -> None:
    """Go on from a part only where a hash, or the server's version, would show that the file has changed."""
    import requests

    note = draft.with_name("version")  # It exists while `draft` can be continued.

    def discard() -> None:
        note.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)

    version = note.read_text(encoding="utf-8") if note.exists() else ""
    if not (note.exists() and draft.exists() and (has_hash or version)):
        discard()
    offset = draft.stat().st_size if draft.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    if offset and not has_hash:
        headers["If-Range"] = version

    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            discard()
        response.raise_for_status()
        if response.status_code == requests.codes.partial_content:
            has_changed = not has_hash and _version(response) != version
            if has_changed or not _is_the_rest(response, offset):
                discard()
                raise OSError("the server sent another part than the rest of the file")
            _append(draft, response.iter_content(CHUNK))
            return

        chunks = _body(response)
        discard()
        if (has_hash or _version(response)) and not _is_encoded(response):
            note.write_text(_version(response), encoding="utf-8")
        try:
            _append(draft, chunks)
        except OSError:
            if not note.exists():
                discard()
            raise


def has_gdown() -> bool:
    from importlib.metadata import PackageNotFoundError, version

    try:
        major = version("gdown").partition(".")[0]
    except PackageNotFoundError:
        return False
    return int(major) >= GDOWN_VERSION


def from_drive(identifier: str, draft: Path) -> None:
    """gdown keeps the part that has arrived beside `draft`."""
    if not has_gdown():
        raise OSError(f"it needs a package that is missing or too old ({INSTALL_GDOWN})")
    import gdown

    try:
        gdown.download(id=identifier, output=str(draft), quiet=True, resume=True, timeout=TIMEOUT)
    except gdown.DownloadError as error:
        raise OSError(" ".join(str(error).split())) from error
