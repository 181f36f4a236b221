"""Downloads that break off, from a server on loopback that also stands in for Google Drive."""

import gzip
import hashlib
import io
import pickle
import random
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import requests

from pubdef import downloads, transfers
from pubdef.inputs.data.readers import named
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.errors import PubDefError

PIECE = 1 << 19
"""A whole number of our chunks and of gdown's, so that every byte sent reaches the disk."""
CONTENT, OTHER = (random.Random(seed).randbytes(5 * PIECE) for seed in (0, 1))
SHA256, MD5 = hashlib.sha256(CONTENT).hexdigest(), hashlib.md5(CONTENT).hexdigest()
CUT_THEN_DOWN = ["cut", "down", "down"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(self.path.partition("?")[0], server.content)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if fault == "down" or start >= len(content):
            return self.send_error(503 if fault == "down" else 416)
        if fault == "page":
            content, start = b"<!DOCTYPE html>Quota exceeded", 0
        is_stale = self.headers["If-Range"] not in (None, *server.headers.values())
        if fault == "no ranges" or (is_stale and fault != "no If-Range"):
            start = 0
        if fault == "wrong part":
            start += 1
        end = start + PIECE if fault == "short part" else len(content)
        server.starts.append(start)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(content)}")
        if fault != "page":
            self.send_header("Content-Disposition", 'attachment; filename="weights.pt"')
        for name, value in server.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(end - start))
        self.end_headers()
        try:
            self.wfile.write(content[start : start + PIECE if fault in ("cut", "silent") else end])
        except ConnectionError:
            return
        if fault == "silent":
            server.released.wait(30)
            server.waited_in_vain = not server.released.is_set()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Commits its `faults`, one to a request, and notes in `starts` the byte that each answer began at."""
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        assert host == "127.0.0.1"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.url = f"http://127.0.0.1:{http.server_port}"
        http.content, http.files, http.headers = CONTENT, {}, {"ETag": '"one"'}
        http.faults, http.starts = [], []
        http.released, http.waited_in_vain = threading.Event(), False
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.released.set()
        http.shutdown()
    assert not http.waited_in_vain


def break_off(server, sha256=None):
    server.faults += [*CUT_THEN_DOWN]
    with pytest.raises(PubDefError, match=r"503.*goes on from"):
        downloads.download(server.url, sha256)


@pytest.mark.parametrize(
    ("headers", "sha256"),
    [({"ETag": '"one"'}, None), ({"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, None), ({}, SHA256)],
)
def test_a_download_goes_on_for_as_long_as_it_gets_further(server, tmp_path, headers, sha256):
    server.headers, server.faults = headers, ["cut"] * 4
    assert downloads.download(server.url, sha256).read_bytes() == CONTENT
    assert server.starts == [PIECE * number for number in range(5)]
    assert not list(tmp_path.rglob("*.unfinished"))


@pytest.mark.parametrize("fault", ["down", "page"])
def test_a_later_run_goes_on_and_a_refusal_costs_nothing(server, fault):
    break_off(server)
    server.faults += [fault]
    assert downloads.download(server.url).read_bytes() == CONTENT
    assert server.starts[-1] == PIECE


def test_a_silent_server_is_given_up_and_asked_for_the_rest(server, monkeypatch):
    monkeypatch.setattr(transfers, "TIMEOUT", 1)
    server.faults += ["silent"]
    assert downloads.download(server.url).read_bytes() == CONTENT
    assert server.starts == [0, PIECE]


@pytest.mark.parametrize("fault", ["no ranges", "wrong part", "short part"])
def test_only_the_rest_of_the_file_is_appended(server, fault):
    server.faults += ["cut", fault]
    assert downloads.download(server.url).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "content"), [(None, OTHER), ("no If-Range", OTHER), (None, b"short")], ids=range(3)
)
def test_two_versions_are_never_joined(server, fault, content):
    break_off(server)
    server.content, server.headers, server.faults = content, {"ETag": '"two"'}, [fault]
    assert downloads.download(server.url).read_bytes() == content


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"weak"'}])
def test_a_file_that_could_change_unnoticed_starts_afresh(server, headers):
    server.headers, server.faults = headers, ["cut"]
    assert downloads.download(server.url).read_bytes() == CONTENT
    assert server.starts == [0, 0]


def test_an_encoded_answer_is_decoded_and_never_continued(server):
    server.content, server.faults = gzip.compress(CONTENT, 1), ["cut"]
    server.headers["Content-Encoding"] = "gzip"
    assert downloads.download(server.url, SHA256).read_bytes() == CONTENT
    assert server.starts == [0, 0]


def test_a_part_that_spoils_the_hash_is_dropped(server):
    server.content = OTHER
    break_off(server, SHA256)
    server.content = CONTENT
    assert downloads.download(server.url, SHA256).read_bytes() == CONTENT
    assert server.starts == [0, PIECE, 0]


def test_a_mirror_goes_on_where_another_stopped_and_a_false_one_is_passed_over(server):
    server.files["/false"] = OTHER
    server.faults += [None] * 3 + CUT_THEN_DOWN
    urls = [f"{server.url}/{name}" for name in ("false", "failing", "good")]
    assert downloads.download_from_mirrors(urls, MD5).read_bytes() == CONTENT
    assert server.starts == [0, 0, 0, 0, PIECE]


def test_cifar_is_resumed_across_runs_and_mirrors_and_then_unpacked(server, tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR100

    images = np.frombuffer(CONTENT[: 200 * 3072], np.uint8).reshape(200, -1)
    batch = pickle.dumps({"data": images, "fine_labels": [0] * 200, "fine_label_names": ["apple"]})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name in ("train", "test", "meta"):
            entry = tarfile.TarInfo(f"cifar-100-python/{name}")
            entry.size = len(batch)
            archive.addfile(entry, io.BytesIO(batch))
    server.content, md5 = packed.getvalue(), hashlib.md5(batch).hexdigest()
    monkeypatch.setattr(named, "ZENODO", server.url)
    monkeypatch.setattr(CIFAR100, "url", f"{server.url}/publisher")
    monkeypatch.setattr(CIFAR100, "tgz_md5", hashlib.md5(server.content).hexdigest())
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5)

    server.faults += CUT_THEN_DOWN * 2
    with pytest.raises(PubDefError, match="cifar100 could not be downloaded"):
        named.download(DataSpec(name="cifar100"))
    named.download(DataSpec(name="cifar100"))
    assert server.starts == [0, PIECE, 2 * PIECE]
    assert (tmp_path / "datasets/cifar100/cifar-100-python/test").read_bytes() == batch
    assert not list(tmp_path.glob("downloads/*.gz"))


@pytest.mark.parametrize("kind", sorted({facts.torchvision for facts in named.PUBLISHED.values()} - {None}))
def test_archives_are_put_where_torchvision_looks_and_have_its_hashes(kind, tmp_path, monkeypatch):
    from torchvision import datasets

    asked = set()

    def note(url, root, filename, md5):
        asked.add((f"{root}/{filename}", url, md5))

    monkeypatch.setattr(datasets.utils, "download_url", note)
    monkeypatch.setattr(datasets.utils, "extract_archive", lambda *_: None)
    for part in ({"split": "train"}, {"split": "test"}) if kind == "GTSRB" else ({},):
        with pytest.raises(RuntimeError, match="not found"):
            getattr(datasets, kind)(tmp_path, download=True, **part)
    archives = named._archives(kind)
    ours = {(f"{tmp_path}/{one.place}", url, one.md5) for one in archives for url in one.urls}
    assert asked <= ours and len(asked) == len(archives)


def test_a_damaged_member_leaves_no_file(server, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("net.pt", b"weights")
    file = tmp_path / "all.zip"
    file.write_bytes(file.read_bytes().replace(b"weights", b"Weights"))
    with pytest.raises(PubDefError, match="damaged"):
        downloads.member(file, "net.pt")
    assert not [file for file in tmp_path.glob("unpacked/**/*") if file.is_file() and file.suffix != ".lock"]


@pytest.fixture
def drive(server, tmp_path, monkeypatch):
    """The real gdown, with all its requests sent to `server`."""
    if not transfers.has_gdown():
        pytest.skip("needs gdown")
    get = requests.Session.get
    monkeypatch.setattr(requests.Session, "get", lambda self, _, **options: get(self, server.url, **options))
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda sha256=None: downloads.download_from_drive("an-id", tmp_path / "model.pt", sha256)


def test_drive_times_out_and_goes_on_in_a_later_run(server, drive, monkeypatch):
    monkeypatch.setattr(transfers, "TIMEOUT", 1)
    server.faults += ["silent", "page", "page"]
    with pytest.raises(PubDefError, match=r"Google Drive's file an-id.*put the file at.*goes on from"):
        drive()
    assert drive().read_bytes() == CONTENT
    assert server.starts[-1] == PIECE


def test_drive_is_held_to_a_hash_and_a_wrong_copy_is_replaced(server, drive, tmp_path):
    with pytest.raises(PubDefError, match="SHA-256"):
        drive("0" * 64)
    (tmp_path / "model.pt").write_bytes(OTHER)
    assert drive(SHA256).read_bytes() == CONTENT


def test_without_gdown_the_error_gives_both_ways_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "has_gdown", lambda: False)
    with pytest.raises(PubDefError, match=r"pip install 'gdown>=7'.*put the file at"):
        downloads.download_from_drive("an-id", tmp_path / "model.pt")
