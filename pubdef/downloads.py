"""Downloads files into a cache that all studies share. Downloads are resumed, checked and atomic."""

import hashlib
import shutil
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from urllib.parse import urlsplit

from filelock import FileLock

from pubdef.credentials import reveal, scrub
from pubdef.locations import cache_folder
from pubdef.transfers import WEB_PAGE, from_drive, from_url, is_web_page
from pubdef_core.errors import PubDefError
from pubdef_core.files import replacing
from pubdef_core.provenance import digest, file_digest

PAUSES = (1, 4)
"""Seconds to wait before each further attempt. The count starts anew when an attempt gets further."""
Transfer = Callable[[Path], None]
"""Writes a file, or raises OSError. What it leaves in the file's folder is there for the next attempt."""
Check = Callable[[Path], str | None]
"""Says what is wrong with a file, or returns None."""


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def flaw(file: Path, sha256: str | None = None) -> str | None:
    """Say why a file cannot be the one that was asked for, or return None."""
    with file.open("rb") as opened:
        start = opened.read(256)
    if not start:
        return "it is empty"
    if is_web_page(start):
        return WEB_PAGE
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the file itself"
    if start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file):
        return "it is cut short"
    if sha256:
        found = file_digest(file)
        if found != sha256.lower():
            return f"its SHA-256 is {found}, and 'sha256' asks for {sha256}"
    return None


def _md5_flaw(file: Path, md5: str) -> str | None:
    with file.open("rb") as opened:
        found = hashlib.file_digest(opened, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
    if found == md5:
        return None
    return flaw(file) or f"its MD5 is {found}, and the published one is {md5}"


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _attempt(transfer: Transfer, check: Check, draft: Path) -> None:
    transfer(draft)
    problem = check(draft)
    if problem:
        for file in draft.parent.iterdir():
            file.unlink()
        raise OSError(problem)


def _retry(transfer: Transfer, check: Check, draft: Path) -> None:
    pauses = list(PAUSES)
    furthest = _size(draft.parent)
    while True:
        try:
            return _attempt(transfer, check, draft)
        except OSError:
            kept = _size(draft.parent)
            if kept > furthest:
                furthest = kept
                pauses = list(PAUSES)
            if not pauses:
                raise
        time.sleep(pauses.pop(0))


def _cached(target: Path, origin: str, transfer: Transfer, check: Check, *, anew: bool = False) -> Path:
    """Return `target`, after transferring it unless a sound copy is there. `anew` ignores such a copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not anew and target.exists() and not check(target):
            return target
        unfinished = Path(f"{target}.unfinished")
        unfinished.mkdir(exist_ok=True)
        draft = unfinished / "file"
        try:
            _retry(transfer, check, draft)
        except OSError as error:
            way_out = f"put the file at {target}"
            if anew:
                way_out = "give its 'sha256', so that a cached copy can be used"
            message = f"Could not download {origin}: {scrub(str(error))}. Try again, or {way_out}."
            if _size(unfinished):
                message += f" The next try goes on from what is in {unfinished}, unless you delete that."
            else:
                shutil.rmtree(unfinished)
            raise PubDefError(message) from None
        draft.replace(target)
        shutil.rmtree(unfinished)
    return target


def _place_of(url: str) -> Path:
    name = Path(urlsplit(url).path).name[-100:] or "file"
    return cache_folder() / "downloads" / f"{digest(url)[:16]}-{name}"


def download(url: str, sha256: str | None = None, target: Path | None = None, *, anew: bool = False) -> Path:
    """Download to `target`, by default in the cache, and return that. `anew` ignores an earlier copy."""

    def transfer(draft: Path) -> None:
        from_url(reveal(url), draft, has_hash=bool(sha256))

    return _cached(target or _place_of(url), url, transfer, partial(flaw, sha256=sha256), anew=anew)


def download_from_mirrors(urls: Sequence[str], md5: str) -> Path:
    """Try each address until one gives the file with this hash. Each goes on where the last stopped."""
    target = _place_of(urls[0])
    check = partial(_md5_flaw, md5=md5)
    failures = []
    for url in urls:
        try:
            return _cached(target, url, partial(from_url, url, has_hash=True), check)
        except PubDefError as error:
            failures.append(str(error))
    raise PubDefError("\n".join(failures))


def download_from_drive(identifier: str, target: Path, sha256: str | None = None) -> Path:
    origin = f"Google Drive's file {identifier}"
    return _cached(target, origin, partial(from_drive, identifier), partial(flaw, sha256=sha256))


def member(file: Path, ending: str) -> Path:
    """Unpack the checkpoint whose path ends in `ending` from a zip. A lone checkpoint is left as it is."""
    if not zipfile.is_zipfile(file):
        return file
    with zipfile.ZipFile(file) as archive:
        found = [entry for entry in archive.infolist() if f"/{entry.filename}".endswith(f"/{ending}")]
        if not found and any(name.endswith("/data.pkl") for name in archive.namelist()):
            return file
        if len(found) != 1:
            raise PubDefError(f"{file} holds {len(found)} files named {ending}. Give one as 'weights'.")

        def unpack(draft: Path) -> None:
            try:
                with archive.open(found[0]) as source, replacing(draft) as part, part.open("wb") as target:
                    shutil.copyfileobj(source, target)
            except zipfile.BadZipFile as error:
                raise PubDefError(f"{file} is damaged ({error}). Delete it and fetch it again.") from None

        name = f"{digest(ending, found[0].CRC, found[0].file_size)[:16]}-{Path(ending).name}"
        return _cached(cache_folder() / "unpacked" / name, f"{ending} in {file}", unpack, flaw)


def snapshot(repository: str, revision: str | None) -> tuple[Path, list[Path]]:
    """Download a Hugging Face model, unless it is a local folder. Returns its folder and its weight files."""
    for weights in ("model*.safetensors", "pytorch_model*.bin"):
        folder = Path(repository)
        if not folder.is_absolute() and not (folder / "config.json").exists():
            wanted = ["config.json", "*processor_config.json", "adapter_config.json", f"{weights}*"]
            folder = _snapshot(repository, revision, wanted)
        files = sorted(folder.glob(weights))
        if files:
            return folder, files
    if (folder / "adapter_config.json").exists():
        raise PubDefError(
            "It holds a peft adapter, and no whole model. Merge the two, and give the new folder: "
            "PeftModel.from_pretrained(base, ADAPTER).merge_and_unload().save_pretrained(NEW), "
            "then processor.save_pretrained(NEW)."
        )
    raise PubDefError(f"{repository} has neither model.safetensors nor pytorch_model.bin. Check the name.")


def _snapshot(repository: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    download = partial(snapshot_download, repository, revision=revision, allow_patterns=patterns)
    try:
        return Path(download())
    except Exception as error:  # Its HTTP library, and so its error classes, differ between releases.
        with suppress(OSError, ValueError):  # The hub may fail where the cache has the files.
            return Path(download(local_files_only=True))
        raise PubDefError(
            f"Could not get '{repository}' from Hugging Face: {shorten(str(error), 160)} "
            "Check the name, the 'revision' and the network. A private model needs HF_TOKEN."
        ) from error
