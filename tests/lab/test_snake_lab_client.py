"""AI Snake Lab's own client, driven by its buttons against `sojourn router`. See .ci/snake-lab."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.lab import ANY_PORT, PATIENCE, piloted, rows, screen, see, until

snake_lab = pytest.importorskip("ai_snake_lab.ui.SimClient")


@pytest.fixture
def router(bench, monkeypatch):
    address = bench.command("router", "--bind", ANY_PORT).stdout.readline().split()[2]
    monkeypatch.setattr(snake_lab.DSim, "MQ_PORT", int(address.rpartition(":")[2]))
    return address


@asynccontextmanager
async def opened():
    app = snake_lab.SimClient(router="127.0.0.1", loglevel=snake_lab.DLog.INFO, logfile=None)
    try:
        async with app.run_test(size=(120, 48)) as pilot:
            yield app, pilot
            assert not app.handle_requests_task.done(), "its receive loop has died"
            app.handle_requests_task.cancel()
    finally:
        app.ctx.destroy(linger=0)


async def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.05)


async def press(pilot, button):
    await see(pilot.app, f" {button} ")
    assert await pilot.click(f"#button_{button.lower()}")


def offers(app):
    return {button for button in ("Start", "Pause", "Resume") if f" {button} " in screen(app)}


@piloted
async def test_it_watches_pauses_stops_starts_and_resets_snake(bench, router):
    training = bench.train("sojourn/Snake-v0", router, algo="dqn")
    settings = training.learner.settings

    async def trains_on():
        before = training.decisions
        await eventually(lambda: training.decisions > before + 20 and offers(app) == {"Pause"})

    async def stands_still(button):
        await eventually(lambda: controller.state == "paused" and offers(app) == {button})
        await asyncio.sleep(0.3)
        before = training.decisions, app.game_board.snake_head
        await asyncio.sleep(0.3)
        assert (training.decisions, app.game_board.snake_head) == before
        assert offers(app) == {button}

    controller = training.server.controller
    async with opened() as (app, pilot):
        await see(app, "dqn lr 0.002", "Random Frames")
        await eventually(lambda: len(app.game_board.snake_body) >= 2 and str(app.epoch).isdigit())
        await press(pilot, "Pause")
        await stands_still("Resume")
        await press(pilot, "Resume")
        await trains_on()

        await press(pilot, "Stop")
        await stands_still("Start")
        latest = "SELECT decisions FROM checkpoints WHERE name = 'latest'"
        await eventually(lambda: rows("run.db", latest) == [(training.decisions,)])
        await press(pilot, "Start")
        await trains_on()

        await press(pilot, "Reset")
        await eventually(lambda: training.path == Path("run-2.db"))
        await stands_still("Start")
        await see(app, "Game 0 ", "Highscore: 0,")
        await press(pilot, "Start")
        await trains_on()
        assert training.learner.settings == settings
        await see(app, "dqn lr 0.002", "Random Frames")

        await press(pilot, "Stop")
        app.query_one("#learning_rate").value = "0.0005"
        await press(pilot, "Start")
        await see(app, "dqn lr 0.0005")
        assert training.learner.settings == settings.changed({"learning_rate": 0.0005})

        training.stop()
        await eventually(lambda: training.ended.done() and offers(app) == {"Start"})
        app.cur_sim_state = None
        await press(pilot, "Start")
        await eventually(lambda: app.cur_sim_state == "stopped" and offers(app) == {"Start"})


@piloted
async def test_it_joins_a_paused_workshop_and_shows_its_fractional_scores(bench, router):
    training = bench.train("sojourn/Workshop-v0", router)
    client = bench.live_client(router)
    until(lambda: any(score % 1 for _, score, _ in client.history.records), client)
    client.command("pause")
    until(lambda: client.state == "paused", client)
    training.writer.commit()
    epoch, best = rows("run.db", "SELECT epoch, score FROM highscore_events")[-1]
    async with opened() as (app, pilot):
        await see(app, f"{epoch:7,d}{round(best):7d}", f"Highscore: {round(best)},")
        await eventually(lambda: offers(app) == {"Resume"})
        episodes = training.episodes
        await press(pilot, "Resume")
        await eventually(lambda: str(app.epoch).isdigit() and int(app.epoch) > episodes)
