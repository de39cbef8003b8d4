"""A whole run in this process, without Ray: for timing the engine on any machine, and for tests."""

import torch

from dash_ray.config.train import TrainConfig
from dash_ray.engine import prepare
from dash_ray.engine.exchange import Exchange
from dash_ray.engine.worker import Worker
from dash_ray.results.run import Run


def train_locally(config: TrainConfig) -> Run:
    config = prepare.located(config)
    folder = prepare.out_folder(config.out, "train", config.recipe())
    job = prepare.open_job(config, prepare.open_data(config), folder)
    on_gpu = config.device == "cuda" or (config.device == "auto" and torch.cuda.is_available())
    worker = Worker(torch.device("cuda" if on_gpu else "cpu"))
    while worker.advance(job, Exchange(job.config.learners)).result is None:
        pass
    return Run(folder)
