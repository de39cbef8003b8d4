"""What one method of a comparison has finished, scored and spent."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from dash_ray.comparison.intervals import Estimate, estimate
from dash_ray.comparison.layout import FAILURE, run_of, search_folder
from dash_ray.comparison.measures import Measure, measure
from dash_ray.comparison.predictions import Predictions
from dash_ray.comparison.verdict import common_scores
from dash_ray.config.compare import CompareConfig
from dash_ray.errors import UserError
from dash_ray.results.folder import CONFIG
from dash_ray.results.run import Run
from dash_ray.search.folder import Search
from dash_ray.storage import Folder


@dataclass(frozen=True)
class Standing:
    runs: dict[int, Run]
    """The finished ones, by seed."""
    failures: dict[int, str]
    measures: dict[int, dict[str, Measure]]
    scores: dict[str, Estimate]
    search: Search | None

    @classmethod
    def read(cls, folder: Folder, config: CompareConfig, method: str) -> Self:
        place = search_folder(folder, method)
        search = Search.open(str(place)) if config.trials and CONFIG in place.names() else None
        runs, failures, measures = {}, {}, {}
        for seed in config.seed_values:
            run = run_of(folder, method, seed)
            try:
                if run.finished:
                    measures[seed], runs[seed] = measure(Predictions.of(run)), run
                elif failure := run.folder.read_json(FAILURE) or _fruitless(search):
                    failures[seed] = failure["error"]
            except UserError as error:
                failures[seed] = f"{error} Delete the run's folder to train it again."
        scores = {
            name: estimate([each[name] for each in measures.values()], 1 - config.level)
            for name in (common_scores(measures.values()) if measures else ())
        }
        return cls(runs, failures, measures, scores, search)

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    def cost(self, name: str) -> float:
        """A finished run's mean `tflops`, `seconds` or `worker_seconds`."""
        return fmean(run.result[name] for run in self.runs.values())

    def tuning_cost(self, name: str) -> float:
        return sum(trial.spent(name) for trial in self.search.trials) if self.search else 0

    @property
    def tuned(self) -> dict[str, Any]:
        return self.search.winner.values if self.search and self.search.winner else {}


def _fruitless(search: Search | None) -> dict[str, str] | None:
    if search and search.trials and all(trial.state == "failed" for trial in search.trials):
        return {"error": f"No trial of its search succeeded. {search.trials[-1].error}"}
    return None
