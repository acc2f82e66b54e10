import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# It switches telemetry off, for the libraries that tests import themselves too.
import loadstone  # noqa: F401

os.environ.setdefault("NO_GCE_CHECK", "true")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["LOADSTONE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(request):
    folder = os.environ.get("LOADSTONE_TEST_DATA")
    path = folder and Path(request.config.invocation_params.dir, folder)
    if not path or not path.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LOADSTONE_TEST_DATA does not name the real data")
    return path


@pytest.fixture(scope="module")
def published(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    with tarfile.open(real_data / "published/hpe-v6.0.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
