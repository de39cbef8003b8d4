"""The board's patience, with no processes: these cases would take real ones many minutes."""

import asyncio
from types import SimpleNamespace

from dash_ray.cluster import board
from dash_ray.cluster.orders import Order


def test_reclaimed_nodes_are_not_blamed_on_the_job(monkeypatch):
    line = board.Line(1, "", has_worked=True, losses=["died"] * board.MAX_LOSSES)
    monkeypatch.setattr(board, "_dead_nodes", lambda: 2)
    assert line.failure() is None
    line.losses = ["died"] * board.MAX_LOSSES_WITH_NODES
    assert "died 10 times" in str(line.failure())


def test_workers_that_make_no_step_are_reported(monkeypatch):
    monkeypatch.setattr(board, "STALL_SECONDS", 0.01)

    async def first_news():
        desk = board.Board(wait_minutes=1)
        await desk.open(0, 1, "")
        await desk.assign(0, Order(SimpleNamespace(label="Trial 7"), 1))
        epoch = asyncio.ensure_future(desk.advance(0))
        await desk.next_order(0, "start", 0, None)
        news = await desk.news()
        epoch.cancel()
        return news[0]

    assert asyncio.run(first_news()).text.startswith("Trial 7 has made no step")
