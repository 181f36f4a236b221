"""Files from the network: retried, checked, atomic, and cached across studies."""

import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from urllib.parse import urlsplit

import pooch
from filelock import FileLock

from pubdef_core.artifacts import replacing
from pubdef_core.credentials import reveal, scrub
from pubdef_core.errors import PubDefError
from pubdef_core.locations import cache_folder
from pubdef_core.provenance import digest, file_digest

PAUSES = (1, 4)
"""Seconds to wait before each further attempt."""


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def flaw(file: Path, sha256: str | None = None) -> str | None:
    """Say why a file cannot be the one that was asked for."""
    with file.open("rb") as opened:
        start = opened.read(256)
    if not start:
        return "it is empty"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return "it is a web page, perhaps a login or quota notice"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the file itself"
    if start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file):
        return "it is cut short"
    if sha256 and (found := file_digest(file)) != sha256.lower():
        return f"its SHA-256 is {found}, and 'sha256' asks for {sha256}"
    return None


def _cached(
    target: Path, origin: str, transfer: Callable[[Path], object], sha256: str | None, *, anew: bool = False
) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not anew and target.exists() and not flaw(target, sha256):
            return target
        for pause in (0, *PAUSES):
            time.sleep(pause)
            try:
                with replacing(target) as draft:
                    transfer(draft)
                    if problem := flaw(draft, sha256):
                        raise OSError(problem)
                return target
            except OSError as error:
                failure = error
    way_out = "give its 'sha256', so that a cached copy will do" if anew else f"put the file at {target}"
    raise PubDefError(f"Could not download {origin}: {scrub(str(failure))}. Try again, or {way_out}.")


def download(url: str, sha256: str | None = None, target: Path | None = None, *, anew: bool = False) -> Path:
    def transfer(draft: Path) -> None:
        pooch.HTTPDownloader(timeout=60)(reveal(url), str(draft), None)

    name = Path(urlsplit(url).path).name[-100:] or "file"
    target = target or cache_folder() / "downloads" / f"{digest(url)[:16]}-{name}"
    return _cached(target, url, transfer, sha256, anew=anew)


def download_from_drive(identifier: str, target: Path) -> Path:
    def transfer(draft: Path) -> None:
        try:
            import gdown
        except ImportError:
            raise PubDefError(
                f"Google Drive needs `pip install gdown`. Or put the file at {target}."
            ) from None
        try:
            with draft.open("wb") as file:
                gdown.download(id=identifier, output=file, quiet=True)
        except Exception as error:  # Its error classes differ between releases.
            raise OSError(" ".join(str(error).split())) from error

    return _cached(target, f"Google Drive's file {identifier}", transfer, None)


def member(file: Path, ending: str) -> Path:
    """From a zip of several checkpoints, the one whose path ends so. A checkpoint stands for itself."""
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
                with archive.open(found[0]) as source, draft.open("wb") as target:
                    shutil.copyfileobj(source, target)
            except zipfile.BadZipFile as error:
                raise PubDefError(f"{file} is damaged ({error}). Delete it and fetch it again.") from None

        name = f"{digest(ending, found[0].CRC, found[0].file_size)[:16]}-{Path(ending).name}"
        return _cached(cache_folder() / "unpacked" / name, f"{ending} in {file}", unpack, None)


def snapshot(repository: str, revision: str | None) -> tuple[Path, list[Path]]:
    """The folder of a Hugging Face model, or a local one like it, and its weight files."""
    for weights in ("model*.safetensors", "pytorch_model*.bin"):
        folder = Path(repository)
        if not folder.is_absolute() and not (folder / "config.json").exists():
            wanted = ["config.json", "*processor_config.json", "adapter_config.json", f"{weights}*"]
            folder = _snapshot(repository, revision, wanted)
        if files := sorted(folder.glob(weights)):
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
