import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from stoke_prep import build
from stoke_prep.building import benchmarks
from stoke_prep.shards import StokeError

CONTENT = b"a\tr\tb\t2014-01-01\nb\tr\tc\t2014-01-02\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            if served.mode == "once cut" and len(served.requests) > 1:
                served.mode = "good"
            body = b"<html>Please sign in</html>" if served.mode == "html" else CONTENT
            self.send_response(404 if served.mode == "404" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:10] if served.mode.endswith("cut") else body)

        def log_message(self, *_):
            pass

    served = HTTPServer(("127.0.0.1", 0), Handler)
    served.mode, served.requests, served.url = "good", [], f"http://127.0.0.1:{served.server_port}/"
    benchmark = benchmarks.Benchmark(served.url + "{}.txt", (hashlib.sha256(CONTENT).hexdigest(),) * 3, 7, "Credit.")
    monkeypatch.setitem(benchmarks.BENCHMARKS, "icews14", benchmark)
    monkeypatch.setenv("STOKE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def test_downloads_once(server, tmp_path):
    assert build(dataset="icews14", out=tmp_path / "a").manifest.tree.window == 7
    assert "Credit." in (build(dataset="icews14", out=tmp_path / "b").folder / "README.md").read_text()
    assert server.requests == ["/train.txt", "/valid.txt", "/test.txt"]


@pytest.mark.parametrize("mode", ["404", "html", "cut"])
def test_a_failed_download_names_the_address_and_the_folder_and_keeps_nothing(server, tmp_path, mode):
    server.mode = mode
    with pytest.raises(StokeError) as error:
        benchmarks.fetch("icews14")
    assert server.url + "train.txt" in str(error.value)
    assert str(tmp_path / "data/icews14") in str(error.value)
    assert not list((tmp_path / "data/icews14").iterdir())


def test_a_download_that_breaks_off_is_tried_again_and_shows_its_progress(server, monkeypatch, capsys):
    server.mode = "once cut"
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert benchmarks.fetch("icews14").paths[0].read_bytes() == CONTENT
    assert server.requests[:2] == ["/train.txt"] * 2
    assert "100%" in capsys.readouterr().err


def test_another_file_of_the_same_name_is_refused_and_kept(server):
    path = benchmarks.fetch("icews14").paths[1]
    path.write_bytes(b"mine")
    with pytest.raises(StokeError, match=r"valid\.txt is not the published"):
        benchmarks.fetch("icews14")
    assert path.read_bytes() == b"mine"


def test_git_blob_id(tmp_path):
    (tmp_path / "f").write_bytes(b"hello\n")
    assert benchmarks.git_blob_id(tmp_path / "f") == "ce013625030ba8dba906f756967f9e9ca394464a"
