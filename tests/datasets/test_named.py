import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from mlx import MlxError
from mlx.cli.overrides import read_config
from mlx.datasets.labels.statistics import describe
from mlx.datasets.readers.benchmarks import Benchmark
from mlx.datasets.sources import Sources

CONTENT = b"x,labels\n1,a\n"


@pytest.fixture
def url(write, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write("served/source.csv", CONTENT)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_downloads_once_with_a_progress_bar(url, tmp_path, capsys):
    benchmark = Benchmark("set", {"t.csv": hashlib.sha256(CONTENT).hexdigest()}, url, {"t.csv": "source.csv"})
    assert benchmark.locate(None)[1]["t.csv"].read_bytes() == CONTENT
    assert "100" in capsys.readouterr().err
    (tmp_path / "served" / "source.csv").unlink()
    assert benchmark.locate(None)[1] == {"t.csv": tmp_path / "cache" / "set" / "t.csv"}


@pytest.mark.parametrize(("name", "cause"), [("source.csv", "checksum"), ("gone.csv", "404.*data.root")])
def test_a_failed_download_leaves_nothing(name, cause, url, tmp_path):
    with pytest.raises(MlxError, match=cause):
        Benchmark("set", {name: "0" * 64}, url).locate(str(tmp_path / "root"))
    assert not list((tmp_path / "root" / "set").iterdir())


@pytest.mark.parametrize(
    ("name", "rows", "features", "labels", "cardinality"),
    [
        ("emotions", [391, 202], 72, 6, 1.868),
        ("scene", [1211, 1196], 294, 6, 1.074),
        ("yeast", [1500, 917], 103, 14, 4.237),
        ("enron", [1123, 579], 1001, 53, 3.378),
        ("medical", [333, 645], 1449, 45, 1.245),
        ("birds", [322, 323], 260, 19, 1.014),
        ("bibtex", [4880, 2515], 1836, 159, 2.402),
        ("cal500", [502], 68, 174, 26.044),
        ("foodtruck", [407], 21, 12, 2.290),
        ("corel5k", [4500, 500], 499, 374, 3.522),
        ("langlog", [1460], 1004, 75, 1.180),
        ("meka-imdb", [120919], 1001, 28, 2.000),
        ("yahoo-arts", [2000, 3000], 462, 26, 1.636),
        ("yahoo-business", [2000, 3000], 438, 30, 1.588),
        ("yahoo-education", [2000, 3000], 550, 33, 1.461),
        ("yahoo-health", [2000, 3000], 612, 32, 1.662),
        ("xc-delicious", [12920, 3185], 500, 983, 19.020),
        ("goemotions", [43410, 5426, 5427], 0, 28, 1.176),
        ("reuters21578", [7770, 3019], 0, 90, 1.236),
        ("duee", [11958, 1498], 0, 65, 1.102),
        ("ucmerced", [1285, 395, 420], 0, 17, 3.335),
    ],
)
def test_real_sets_have_their_published_counts(name, rows, features, labels, cardinality, shared_data):
    data = read_config("data/files") | read_config(f"data/{name}") | {"root": str(shared_data)}
    del data["defaults"]
    splits = list(Sources.of(data).splits().named().values())
    assert [len(split) for split in splits] == rows
    assert (len(getattr(splits[0].inputs, "columns", [])), len(splits[0].labels.names)) == (features, labels)
    assert sum(describe(split.labels).cardinality * len(split) for split in splits) / sum(rows) == pytest.approx(
        cardinality, abs=1e-3
    )
