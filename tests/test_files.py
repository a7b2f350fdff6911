"""Atomic writes."""

from stoke_common.files import replacing, write_json
from tests.support import python


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with replacing(tmp_path / "f") as first:
        first.write_text("first")
        with replacing(tmp_path / "f") as second:
            second.write_text("second")
        assert (tmp_path / "f").read_text() == "second"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "first"}


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    code = """import os, pathlib, sys; from stoke_common.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.with_name(".tmpAb12Cd").write_text("a library's own temporary file")
    os.kill(os.getpid(), 9)"""
    assert python(code, tmp_path / "f").returncode == -9
    assert len(list(tmp_path.iterdir())) == 1
    write_json(tmp_path / "g", {})
    assert [path.name for path in tmp_path.iterdir()] == ["g"]
