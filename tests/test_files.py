"""Writing harms nothing of the user's, and a cache that cannot be written fails nothing."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from helpers import command, folder_of, record, store_all
from kshotbench import files


def test_a_sweep_removes_only_the_old_partial_files_that_we_wrote():
    writers = [files.replacing(Path(folder, "x")) for folder in ("out/old", "out/new")]
    old, new = (Path(writer.__enter__().name) for writer in writers)
    theirs = [Path("out", name) for name in (".mine.partial", f".{'a' * 32}.partial")]
    for path in (old, *theirs):
        path.touch()
        os.utime(path, (0, 0))
    files.sweep(Path("out"))
    assert not old.exists() and all(path.exists() for path in (new, *theirs))


@pytest.mark.parametrize("exists", [True, False])
def test_a_report_is_written_through_a_link(exists):
    store_all([record()])
    Path("site").mkdir()
    if exists:
        Path("site/table.md").write_text("old")
    Path("link.md").symlink_to("site/table.md")
    assert command("report", "--out", "link.md").status == 0
    assert Path("link.md").is_symlink() and "protonet" in Path("site/table.md").read_text()


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_permissions(mode):
    path = Path("table.md")
    path.touch()
    path.chmod(mode)
    files.write_text(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_an_open_descriptor_is_written_to_whether_it_is_a_pipe_or_a_file():
    reader, writer = os.pipe()
    files.write_text(Path(f"/dev/fd/{writer}"), "piped")
    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "piped"
    with Path("log").open("a") as log:
        print("before", file=log, flush=True)
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        files.write_text(Path("stdout"), "table\n")
        print("after", file=log)
    assert Path("log").read_text() == "before\ntable\nafter\n"


@pytest.fixture
def no_cache(tmp_path, monkeypatch):
    """The cache lies below a file, where even root cannot write."""
    Path("file").touch()
    Path("tmp").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file/cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)


def test_an_unwritable_cache_gives_way_to_a_private_one_that_workers_share(no_cache, tmp_path):
    first = files.cache_folder()
    first.chmod(0o777)
    folder = files.cache_folder()
    assert folder != first and folder.parent == tmp_path / "tmp"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    script = "from kshotbench.files import cache_folder; print(cache_folder(), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == str(folder)


def test_results_are_marked_and_a_folder_of_other_things_is_not():
    store_all([record()])
    for out in ("new", "new", folder_of("photos", {"figures": 1, "records": 1})):
        assert command("report", "--format", "all", "--no-figures", "--out", out).status == 0
    Path("new", files.RESULTS_MARKER).unlink()
    files.mark_results(Path("new"))
    assert list(Path().rglob(files.RESULTS_MARKER)) == [Path("new", files.RESULTS_MARKER)]
