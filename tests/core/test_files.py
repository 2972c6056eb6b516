"""Outputs, caches, digests and tables."""

import errno
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unilab_core import UserError
from unilab_core.files import cached, csv_bytes, digest_of, output_file, read_csv_rows


def write(path, text):
    with output_file(Path(path)) as draft:
        draft.write_text(text)


def test_an_output_replaces_only_itself_as_it_was_written():
    write("plot.pdf", "first")
    write("plot.pdf", "second")
    assert Path("plot.pdf").read_text() == "second"
    for mine in ("plot.pdf", "paper.pdf"):
        Path(mine).write_text("mine")
        with pytest.raises(UserError, match="exists already"):
            write(mine, "third")
        assert Path(mine).read_text() == "mine"


def test_an_output_that_fails_leaves_the_earlier_one_and_no_stump():
    def fill_the_disk():
        with output_file(Path("out/video.mp4")) as draft:
            draft.write_text("half")
            raise OSError(errno.ENOSPC, "full")

    write("out/video.mp4", "whole")
    with pytest.raises(OSError, match="full"):
        fill_the_disk()
    assert [file.read_text() for file in Path("out").iterdir()] == ["whole"]


@pytest.fixture
def seven(monkeypatch, tmp_path):
    """Gives a cached 7, and counts how often it was made."""
    monkeypatch.setattr("unilab_core.files.caches.user_cache_path", lambda name: tmp_path / "cache")

    def make():
        get.made += 1
        return 7

    def get():
        return cached("a/b.txt", make, lambda f: int(f.read_text()), lambda v, f: f.write_text("7"))

    get.made = 0
    return get


def test_a_damaged_entry_is_made_again(seven):
    assert [seven(), seven(), seven.made] == [7, 7, 1]
    Path("cache/a/b.txt").write_text("")
    assert [seven(), seven(), seven.made] == [7, 7, 2]


def test_a_cache_that_cannot_be_written_costs_only_time(seven):
    Path("cache").write_text("not a folder")
    assert [seven(), seven(), seven.made] == [7, 7, 2]


def test_a_file_is_known_by_its_contents_alone():
    for name, text in {"a": "same", "b": "same", "c": "other"}.items():
        Path(name).write_text(text)
    assert digest_of(Path("a")) == digest_of(Path("b")) != digest_of(Path("c"))
    values = [1, 2], [2, 1], [[1, 2]], np.array([[1], [2]]), "12", {"a": 1}, {"b": 1}
    assert len(set(map(digest_of, values))) == len(values)


def test_formulas_stay_text_and_numbers_stay_numbers():
    cells = ["=1+1", "@SUM(A1)", " +x", "-0.5", -2, "plain"]
    assert csv_bytes([cells]) == b"'=1+1,'@SUM(A1),' +x,-0.5,-2,plain\r\n"


@given(st.lists(st.text("'=+-@ \t\r\n,\"1e.a"), min_size=2))
def test_any_text_comes_back_from_a_table(cells):
    assert read_csv_rows(csv_bytes([cells]).decode()) == [cells]
