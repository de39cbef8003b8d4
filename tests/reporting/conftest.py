import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from dash_ray.tune import tune
from tests.comparison.samples import FRAGILE, TINY, tiny_comparison, without_ray
from tests.reporting.samples import CLASSES
from tests.support import tiny_run

# Without these, Chromium calls home.
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Digits with a test split, whose class and file names are markup."""
    folder = tmp_path_factory.mktemp("data")
    pixels, labels = load_digits(n_class=len(CLASSES), return_X_y=True)
    rows = [["path", "label", "split"]]
    for index in range(140):
        name = f"<i>&{index}.png"
        Image.fromarray((15 * pixels[index]).astype(np.uint8).reshape(8, 8)).save(folder / name)
        rows.append([name, CLASSES[labels[index]], "train" if index < 100 else "test"])
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run") / "<b>run", data=data, epochs=2)


@pytest.fixture(scope="session")
def search(data, tmp_path_factory):
    with without_ray():
        return tune(**TINY, data=data, trials=8, out=tmp_path_factory.mktemp("search"))


@pytest.fixture(scope="session")
def comparison(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("comparison")
    return tiny_comparison(out, data=data, methods=f"{FRAGILE},sam", seeds=3, trials=1)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)
