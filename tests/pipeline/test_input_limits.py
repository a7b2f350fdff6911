"""Hostile files are refused, or built, within caps on memory and time that reading them whole would pass."""

import gzip
import re
import sys

import pytest

from tests.support import python, write_facts, write_splits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """import os, resource, sys, threading, time, psutil
def watch(process=psutil.Process()):
    while process.memory_info().rss < 1200 << 20:
        time.sleep(0.02)
    os._exit(99)
threading.Thread(target=watch, daemon=True).start()
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from stoke_prep.cli import main
main()"""


def capped(source, out):
    return python(CAPPED, "build", "--input", source, "--out", out)


@pytest.mark.slow
def test_a_bad_byte_does_not_lift_the_limit_on_a_line(tmp_path):
    (tmp_path / "f.gz").write_bytes(gzip.compress(b"a,r,b,1\n\xff") + gzip.compress(b"x" * 10**7) * 500)
    result = capped(tmp_path / "f.gz", tmp_path / "out")
    assert result.returncode == 1 and "not utf-8 text" in result.stderr


@pytest.mark.slow
def test_too_many_rows_are_refused_before_they_are_read(tmp_path):
    (tmp_path / "f.gz").write_bytes(gzip.compress(b"a,r,b,1\n" * 10**6) * 1200)
    result = capped(tmp_path / "f.gz", tmp_path / "out")
    assert result.returncode == 1 and re.search("the limit is 1,000,000,000|GB of memory", result.stderr)


@pytest.mark.slow
def test_an_id_map_with_one_huge_id(tmp_path, shards):  # `shards` has compiled the kernels
    source = write_splits(tmp_path / "in", train=[("a", "r", "a", 1)], test=[("a", "r", "a", 2)])
    write_facts(source / "entity2id.txt", [("a", 15_999_999)])
    result = capped(source, tmp_path / "out")
    assert result.returncode == 0 and "16,000,000 entities" in result.stdout
