"""From a folder of results to its report's file."""

from contextlib import suppress

from dash_ray.comparison.folder import Comparison
from dash_ray.config.files import Location
from dash_ray.reporting.of_comparison import comparison_page
from dash_ray.reporting.of_run import run_page
from dash_ray.reporting.of_search import search_page
from dash_ray.reporting.page import GENERATOR, Page
from dash_ray.results.folder import read_manifest
from dash_ray.results.run import Run
from dash_ray.search.folder import Search
from dash_ray.shipping.output import new_file
from dash_ray.storage import Folder, absolute, locate

REPORT = "report.html"


def write_report(
    location: Location, out: str | None, overwrite: bool, images: int
) -> tuple[str, Page]:
    folder = Folder.at(location)
    kind = read_manifest(folder)["kind"]
    out = absolute(out) if out else str(folder / REPORT)
    with new_file(out, overwrite or _is_report(out)) as file:
        if kind == "compare":
            page = comparison_page(Comparison.open(location), images)
        elif kind == "tune":
            page = search_page(Search.open(location), images)
        else:
            page = run_page(Run.open(location), images)
        file.write(page.render())
    return out, page


def _is_report(location: str) -> bool:
    filesystem, path = locate(location)
    with suppress(OSError), filesystem.open_input_stream(path, compression=None) as stream:
        return GENERATOR.encode() in stream.read(1024)
    return False
