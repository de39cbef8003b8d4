import threading

import pytest

from dash_ray.errors import UserError
from dash_ray.results import lock
from dash_ray.storage import Folder


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)


def test_of_jobs_that_start_together_exactly_one_gets_the_folder(tmp_path):
    start, refused, inside = threading.Barrier(4), threading.Semaphore(0), []

    def job():
        start.wait()
        try:
            with lock.exclusive(Folder.at(tmp_path)):
                inside.append(all(refused.acquire(timeout=20) for _ in range(3)))
        except UserError:
            refused.release()

    jobs = [threading.Thread(target=job) for _ in range(4)]
    for thread in jobs:
        thread.start()
    for thread in jobs:
        thread.join()
    assert inside == [True]


def test_a_killed_job_is_outwaited(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.3)
    folder = Folder.at(tmp_path)
    (folder / lock.LOCKS).write_json("0.json", {"owner": "gone", "holding": True, "at": 0})
    with lock.exclusive(folder):
        assert "0.json" not in (folder / lock.LOCKS).names()
    assert lock.holder(folder) is None
