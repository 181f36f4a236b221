"""Makes one attempt to download a file, from a web server or Google Drive. It resumes the last attempt."""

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
    """The file's strong ETag or else its date, as the If-Range header takes them (RFC 9110, 13.1.5)."""
    tag = response.headers.get("ETag", "")
    if tag and not tag.startswith("W/"):
        return tag
    return response.headers.get("Last-Modified", "")


def _is_encoded(response: "Response") -> bool:
    """Whether the body is compressed in transit. The server then counts other bytes than we write."""
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _is_the_rest(response: "Response", offset: int) -> bool:
    span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if not span or _is_encoded(response):
        return False
    first, last, total = map(int, span.groups())
    return first == offset and last == total - 1


def _body(response: "Response") -> Iterator[bytes]:
    """The response's chunks. A web page is refused at once, before it replaces an earlier partial file."""
    chunks = response.iter_content(CHUNK)
    start = next(chunks, b"")
    if is_web_page(start):
        raise OSError(WEB_PAGE)
    return chain([start], chunks)


def _append(draft: Path, chunks: Iterator[bytes]) -> None:
    with draft.open("ab") as file:
        file.writelines(chunks)


def from_url(url: str, draft: Path, *, has_hash: bool) -> None:
    """Download to `draft`. A partial file is resumed only if a hash or the server would reveal a change."""
    import requests

    note = draft.with_name("version")  # It exists while `draft` can be continued.

    def discard() -> None:
        note.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)

    version = ""
    if note.exists():
        version = note.read_text(encoding="utf-8")
    if note.exists() and draft.exists() and (has_hash or version):
        offset = draft.stat().st_size
    else:
        discard()
        offset = 0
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
    """Download a file from Google Drive. gdown keeps a partial file beside `draft`, and resumes it."""
    if not has_gdown():
        raise OSError(f"it needs a package that is missing or too old ({INSTALL_GDOWN})")
    import gdown

    try:
        gdown.download(id=identifier, output=str(draft), quiet=True, resume=True, timeout=TIMEOUT)
    except gdown.DownloadError as error:
        raise OSError(" ".join(str(error).split())) from error
