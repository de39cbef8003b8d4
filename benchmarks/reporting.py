"""How long `report` takes, and how large its page is, on a long search and on 100 classes.

python -m benchmarks.reporting FOLDER [--data cifar100] [--only-train]

The first call trains what is reported on into FOLDER, without Ray; later calls only time.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

CASES = ("search-200-trials", "run-100-classes", "comparison-100-classes")


def train_all(folder: Path, data: str) -> None:
    from dash_ray.compare import compare
    from dash_ray.engine.local import run_locally
    from dash_ray.train import train
    from dash_ray.tune import tune

    search, run, comparison = (folder / case for case in CASES)
    with patch("dash_ray.cluster.launch.launch", lambda plan, *_, **__: run_locally(plan)):
        tune(out=search, trials=200, max_images=200, batch_size=32, epochs=3)
        train(out=run, data=data, max_images=1000, members=5, epochs=2, method="deep_ensemble")
        compare(out=comparison, data=data, max_images=1000, image_size=8, epochs=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", default="cifar100", help="Any data with 100 classes.")
    parser.add_argument("--only-train", action="store_true")
    given = parser.parse_args()
    if not (given.folder / CASES[-1] / "result.json").exists():
        train_all(given.folder, given.data)
    for case in () if given.only_train else CASES:
        started = time.perf_counter()
        command = [sys.executable, "-m", "dash_ray.report", given.folder / case]
        subprocess.run(command, check=True, capture_output=True)
        size = (given.folder / case / "report.html").stat().st_size
        print(f"{case}: {time.perf_counter() - started:.1f} s, {size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    main()
