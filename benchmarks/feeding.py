"""Decoding speed, host memory and feeding at 224 px: python -m benchmarks.feeding"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dash_ray.config.data import DataSettings
from dash_ray.config.train import TrainConfig
from dash_ray.data.dataset import load
from dash_ray.data.feed import Feed
from dash_ray.engine.local import train_locally
from dash_ray.terminal.tables import print_table

SIZE, BATCH, CLASSES, REPEATS = 224, 64, 4, 3
WEB, PHONE = (500, 375), (4032, 3024)


def photos(root: Path, count: int, shape: tuple[int, int]) -> Path:
    """Links to JPEGs cut from scikit-learn's two photographs, with grain as a sensor has."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    for number in range(count):
        path = root / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < CLASSES:
            scene = Image.fromarray(load_sample_images().images[number % 2][number * 10 :])
            pixels = np.asarray(scene.resize(shape)).clip(0, 247)
            grain = random.integers(9, size=(*shape[::-1], 1), dtype=np.uint8)
            Image.fromarray(pixels + grain).save(path, quality=90)
        else:
            os.link(path.with_name(f"{number % CLASSES}.jpg"), path)
    return root


def settings(root: Path) -> DataSettings:
    return DataSettings(data=str(root), image_size=SIZE, val_fraction=0)


def seconds(action: Callable[[], object]) -> float:
    timings = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        action()
        timings.append(time.perf_counter() - started)
    return statistics.median(timings)


def decode_afresh(root: Path) -> None:
    next(root.glob("*/0.jpg")).touch()
    load(settings(root))


def drain(feed: Feed) -> None:
    for _ in feed.training(BATCH, seed=0, epoch=0):
        pass


def speeds(root: Path) -> list[float]:
    """Images a second: a plain loader's every epoch, our one decoding, and our every epoch."""
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(SIZE, (0.35, 1)), transforms.RandomHorizontalFlip()]
    folder = datasets.ImageFolder(root, transforms.Compose([*steps, transforms.ToTensor()]))
    workers = len(os.sched_getaffinity(0))
    batch = min(BATCH, len(folder) // workers)
    plain = torch.utils.data.DataLoader(folder, batch, num_workers=workers, persistent_workers=True)
    feed = Feed(load(settings(root)), "cpu")
    actions = (lambda: sum(1 for _ in plain), lambda: decode_afresh(root), lambda: drain(feed))
    return [round(len(folder) / seconds(action)) for action in actions]


def own_megabytes() -> float:
    """Without mapped files, whose pages the system takes back when it needs them."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1000


def peak_megabytes(root: Path) -> list[float]:
    """What decoding, and then an epoch of feeding, add to a fresh process."""
    start, samples = own_megabytes(), []

    def watch() -> None:
        while True:
            samples.append(own_megabytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    dataset = load(settings(root))
    decoding = max(samples)
    drain(Feed(dataset, "cpu"))
    return [
        round(x)
        for x in (dataset.train.images.nbytes / 1e6, decoding - start, max(samples) - start)
    ]


def training_speed(root: Path, model: str, out: Path) -> float:
    config = TrainConfig.parse(
        settings(root).given()
        | {"model": model, "members": 3, "epochs": 2, "batch_size": BATCH, "out": out}
        | {"max_images": 2 * BATCH, "device": "cpu", "compile": False}
    )
    return train_locally(config).history[-1]["train"]["images_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16 * BATCH, help="in the smaller folder")
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DASH_RAY_CACHE"] = f"{scratch}/cache"
        web = photos(Path(scratch, "web"), count, WEB)
        phone = photos(Path(scratch, "phone"), max(CLASSES, count // 32), PHONE)
        rows = [["500x375", *speeds(web)], ["4032x3024", *speeds(phone)]]
        print_table(["JPEGs, images/s", "PIL DataLoader", "decoding, once", "feeding"], rows)

        memory = []
        for number in (count, 10 * count):
            root = photos(Path(scratch, str(number)), number, WEB)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                memory.append([number, *fresh.submit(peak_megabytes, root).result()])
        print_table(["images", "cache MB", "peak MB, decoding", "peak MB, feeding"], memory)

        rate = training_speed(web, "small", Path(scratch, "run"))
        share = f"{rate / rows[0][-1]:.1%}"
        print_table(
            ["DASH, 3 members", "images/s", "spent feeding"], [["small", round(rate), share]]
        )


if __name__ == "__main__":
    main()
