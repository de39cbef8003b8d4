import os

import pytest

from dash_ray.export import export
from tests.shipping.samples import photos
from tests.support import tiny_run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    photos(root / "train", 40, seed=0)
    photos(root / "test", 20, seed=1)
    return root


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return tiny_run(out, data=data, method="sgd", epochs=5, batch_size=16, val_fraction=0.25)


@pytest.fixture(scope="session")
def ship(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("ship")
    export(run, out=out)
    return out
