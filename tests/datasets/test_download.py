"""Downloads from a loopback server that stalls, hangs up and refuses on cue."""

import hashlib
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rich.console import Console

from kshotbench import console, files
from kshotbench.datasets.io import download as downloads
from kshotbench.errors import DataUnavailable

CONTENT = b"PK" + random.Random(0).randbytes(300_000)
PIECE = 1 << 16


class Scripted(BaseHTTPRequestHandler):
    """Each request meets the next of the server's `faults`, and after the last one, none."""

    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start *= server.resumes
        if isinstance(fault, int) or start >= len(CONTENT):
            return self.send_error(fault or 416)
        body = b"<html>Sign in" if fault == "login" else CONTENT[start:]
        self.send_response(206 if start and fault != "login" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:PIECE] if fault else body)
        if fault == "stall":
            self.rfile.read()  # Until the client gives up.

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.faults, server.starts, server.resumes = [], [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KSHOTBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(downloads, "PAUSES", (0, 0))
        yield server
        server.shutdown()


def fetch():
    return downloads.download("", "data.zip", hashlib.md5(CONTENT).hexdigest()).read_bytes()


def test_stalls_and_cuts_are_resumed_for_as_long_as_data_comes(server, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", (3, 1))
    server.faults = [503, "cut", "stall", 502, "cut", "cut"]
    assert fetch() == CONTENT
    assert server.starts == [PIECE * count for count in (0, 0, 1, 2, 2, 3, 4)]


@pytest.mark.parametrize("faults", [[503, 503], [404], ["login"]])
def test_the_next_run_resumes(server, faults):
    server.faults = ["cut", *faults]
    with pytest.raises(DataUnavailable, match="Run again to resume"):
        fetch()
    server.starts.clear()
    assert fetch() == fetch() == CONTENT and server.starts == [PIECE]


@pytest.mark.parametrize("part", [b"damaged", CONTENT + b"too long", CONTENT], ids=len)
def test_whatever_an_earlier_run_left_the_file_is_right(server, part):
    server.faults = ["cut", 404]
    with pytest.raises(DataUnavailable):
        fetch()
    next(files.cache_folder().rglob("*.part")).write_bytes(part)
    assert fetch() == CONTENT


def test_a_server_that_cannot_resume_starts_again_but_not_for_ever(server):
    server.resumes, server.faults = False, ["cut"] * 4
    with pytest.raises(DataUnavailable, match="connection failed"):
        fetch()
    assert fetch() == CONTENT


def test_without_first_contact_there_is_no_long_wait(server, monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 1000))
    server.faults = [503] * 3
    with pytest.raises(DataUnavailable, match="503"):
        fetch()
    assert server.faults


def test_several_at_once_download_once(server):
    server.faults = ["cut"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: fetch(), range(4))) == [CONTENT] * 4
    assert server.starts == [0, PIECE]


def test_a_download_in_a_read_only_cache_is_used(server, monkeypatch, tmp_path):
    fetch()
    monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path / "elsewhere")
    assert fetch() == CONTENT and server.starts == [0]


@pytest.mark.parametrize("terminal,shown", [(True, "300.0/300.0 kB"), (False, "kB of 300.0 kB")])
def test_progress_is_shown(server, monkeypatch, terminal, shown):
    screen = io.StringIO()
    drawn = Console(file=screen, force_terminal=terminal, force_interactive=terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "console", drawn)
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", -1)
    with console.messages():
        fetch()
    assert shown in screen.getvalue()
