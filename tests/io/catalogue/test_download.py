import bz2
import hashlib
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from lifelong_dask import InputError
from lifelong_dask.io.catalogue import download
from lifelong_dask.io.catalogue.animals import read_array

NAME, CONTENT = "animals/blue+whale.bin", b"the real thing"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Answers with each of `replies` in turn, and then with the last again."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.paths.append(self.path)
            status, body = http.replies.pop(0) if len(http.replies) > 1 else http.replies[0]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.paths, http.replies, http.url = [], [(200, CONTENT)], f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, daemon=True).start()
        sums = download.checksums() | {NAME: hashlib.sha256(CONTENT).hexdigest()}
        monkeypatch.setattr(download, "checksums", lambda: sums)
        monkeypatch.setenv("LIFELONG_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("LIFELONG_DATA_MIRROR", http.url)
        yield http
        http.shutdown()


def test_a_download_is_retried_and_then_cached(server):
    server.replies = [(503, b""), (200, CONTENT)]
    assert download.fetch(NAME, "unused").read_bytes() == download.fetch(NAME, "unused").read_bytes() == CONTENT
    assert server.paths == ["/animals/blue%2Bwhale.bin"] * 2


def test_without_a_mirror_the_file_comes_from_its_own_address(server, monkeypatch):
    monkeypatch.delenv("LIFELONG_DATA_MIRROR")
    download.fetch(NAME, f"{server.url}/home").write_bytes(b"damaged in the cache")
    assert download.fetch(NAME, f"{server.url}/home").read_bytes() == CONTENT
    assert server.paths == ["/home"] * 2


@pytest.mark.parametrize(("reply", "cause"), [((200, b"junk"), "checksum"), ((404, b""), "404")])
def test_a_failed_download_names_the_cause_and_the_mirror(server, cli, reply, cause):
    server.replies = [reply]
    message = cli.refusal("run", "schools", "--out", "out", "--no-prefect")
    assert cause in message and "school.mat" in message and "LIFELONG_DATA_MIRROR" in message
    assert not list(Path("cache").rglob("*.mat"))


def test_a_pickle_may_hold_nothing_but_an_array():
    Path("array").write_bytes(bz2.compress(pickle.dumps(np.eye(2), protocol=3)))
    Path("other").write_bytes(bz2.compress(pickle.dumps(print)))
    np.testing.assert_array_equal(read_array(Path("array")), np.eye(2))
    with pytest.raises(InputError, match=r"builtins\.print"):
        read_array(Path("other"))


@pytest.mark.parametrize(
    ("name", "tasks", "rows"), [("exam", 65, 4059), ("hsb", 160, 7185), ("contraception", 60, 1934)]
)
def test_the_packaged_data_sets(cli, name, tasks, rows):
    info = cli.json("ingest", name, "--out", "store")
    assert (info["tasks"], info["rows"], info["kind"]) == (
        tasks,
        rows,
        "classification" if name == "contraception" else "regression",
    )
