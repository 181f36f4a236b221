import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pubdef import downloads
from pubdef_core.errors import PubDefError

WHOLE, HALF, PAGE, ABSENT = (200, b"weights", 7), (200, b"wei", 7), (200, b"<html>", 6), (404, b"", 0)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A URL on loopback, and the list of answers that it has yet to give."""
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/weights.pt", answers
        http.shutdown()


def test_retried_then_cached(server):
    url, answers = server
    answers += [HALF, PAGE, WHOLE, ABSENT]
    assert downloads.download(url).read_bytes() == downloads.download(url).read_bytes() == b"weights"
    assert answers == [ABSENT]


@pytest.mark.parametrize(
    ("answer", "sha256", "message"),
    [
        (HALF, None, "Incomplete"),
        (PAGE, None, "web page"),
        (ABSENT, None, "404"),
        (WHOLE, "0" * 64, "SHA-256"),
    ],
)
def test_a_bad_download_leaves_nothing(server, tmp_path, answer, sha256, message):
    url, answers = server
    answers += [answer] * 3
    with pytest.raises(PubDefError, match=message):
        downloads.download(url, sha256)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".lock"]


@pytest.mark.parametrize("cached", [True, False])
def test_a_failing_hub_falls_back_on_the_cache(tmp_path, monkeypatch, cached):
    def hub(repository, *, local_files_only=False, **_):
        if not (local_files_only and cached):
            raise FileNotFoundError("Not cached." if local_files_only else "404 Not Found.")
        return tmp_path

    (weights := tmp_path / "model.safetensors").touch()
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub)
    if cached:
        assert downloads.snapshot("owner/model", None) == (tmp_path, [weights])
    else:
        with pytest.raises(PubDefError, match="404 Not Found"):
            downloads.snapshot("owner/model", None)
