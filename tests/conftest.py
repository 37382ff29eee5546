import compileall
import gc
import os
import signal
from types import SimpleNamespace

# The models are tiny, and spare threads only spin on the other worker's core. NumPy's BLAS reads this on import.
os.environ["OMP_NUM_THREADS"] = "1"
# glibc would hand freed memory back at once, and a tenth of the time would go into getting it again.
os.environ |= {"MALLOC_TRIM_THRESHOLD_": str(2**29), "MALLOC_MMAP_THRESHOLD_": str(2**25)}

import pytest
import torch
from hypothesis import HealthCheck, settings

from mlx.cli import main
from tests import samples, shortcuts

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with Ctrl-C ignored.
gc.set_threshold(100_000, 50, 100)  # Imports and exports make millions of objects, few of which are garbage.


def pytest_configure(config):
    """With PYTHONDONTWRITEBYTECODE set, each process that a test starts would compile all of mlx again."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(samples.ROOT / "mlx", quiet=2)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def with_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.install(patch)
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.datasets.readers.benchmarks.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(autouse=True)
def reports_explain_nothing(monkeypatch):
    """Explaining scores further rows for some seconds, which would add up, and upset the tests that count rows."""
    monkeypatch.setattr("mlx.report.explanations.SECONDS_IN_A_REPORT", 0)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file of the given name, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in `tmp_path`; fails unless it ends with `status`."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, status=0):
        code = 0
        try:
            main(None, [str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return cli


@pytest.fixture
def all_are_kept(monkeypatch):
    """Every member of a preset gets the same share, however little it has learned."""
    monkeypatch.setattr("mlx.calibration.weights._LEAST_GAIN", -torch.inf)
    monkeypatch.setattr("mlx.calibration.weights._PULL", 1e6)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return samples.write_tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    return samples.write_tiny_vision(tmp_path_factory.mktemp("dino"))


@pytest.fixture(scope="session")
def tiny_wav2vec(tmp_path_factory):
    return samples.write_tiny_wav2vec(tmp_path_factory.mktemp("wav2vec"))


@pytest.fixture(scope="session")
def shared_data():
    folder = samples.ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all that torch and transformers have imported.
