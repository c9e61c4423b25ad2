"""A real training, served, as its clients see it."""

import json
import threading
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest

import sojourn
from examples.q_learning import QLearning
from sojourn.lab.protocol import Changes
from sojourn.lab.router import Router
from tests.support.lab import ANY_PORT, PATIENCE, Dawdle, Errands, rows, until

RUN = Path("run.db")
SNAKE = {"env": "sojourn/Snake-v0", "env_args": {"size": 6}}


def open_run(bench, **arguments):
    """A training on an open router, and a Snake Lab client that has not yet sent a heartbeat."""
    router = bench.router()
    training = bench.train(router=router.address, **arguments)
    until(lambda: router.roster.serving)
    return training, bench.peer(router.address, identity=b"me")


def order(peer, command):
    peer.send("cmd", command)
    return peer.ask("get_sim_state", "cur_sim_state")


def events(path, kind):
    found = rows(path, f"SELECT detail FROM events WHERE kind = '{kind}'")
    return [json.loads(detail) for (detail,) in found]


def assert_knows_all(client, path=RUN):
    history = client.history
    scores = rows(path, "SELECT id, score FROM games WHERE NOT interrupted")
    assert list(zip(history.scores.x, history.scores.y, strict=True)) == scores
    losses = rows(path, "SELECT epoch, avg_loss FROM avg_loss")
    assert list(zip(history.losses.x, history.losses.y, strict=True)) == losses
    assert history.records == rows(path, "SELECT epoch, score, runtime FROM highscore_events")


def pause_and_settle(training, *clients):
    clients[0].command("pause")
    until(lambda: clients[0].status.state == "paused" and training.is_paused, *clients)
    training.writer.commit()
    ((last,),) = rows(training.config.path, "SELECT coalesce(max(id), 0) FROM episodes")
    until(lambda: all(client.history.cursor.scores == last for client in clients), *clients)


def test_snake_labs_requests_are_answered_from_the_run(bench):
    training, peer = open_run(bench, **SNAKE)
    until(lambda: training.episodes > 30)
    assert order(peer, "pause") == "paused"
    until(lambda: rows(RUN, "SELECT count(*) FROM games") == [(training.episodes,)])

    def table(sql):
        return list(map(list, rows(RUN, sql)))

    records = table("SELECT epoch, score, runtime FROM highscore_events")
    peer.send("get_cur_highscore", "me")
    assert [peer.next(), peer.next()] == [
        {"sender": "SimServer", "elem": "cur_highscore", "data": records[-1][1]},
        {"sender": "SimServer", "elem": "old_highscore_events", "data": records},
    ]
    told = peer.ask("get_highscore_events", "old_highscore_events")
    assert told == records
    assert {type(score) for _, score, _ in told} == {int}
    losses = table("SELECT epoch, avg_loss FROM avg_loss")
    assert peer.ask("get_avg_loss_data", "avg_loss_data") == losses != []
    scores = peer.ask("get_game_score_data", "old_game_score_data")
    assert scores[-1] == table("SELECT epoch, score FROM game_score")[-1]


@pytest.mark.guard
def test_snake_labs_client_gets_its_live_feed_and_its_settings_apply(bench):
    training, peer = open_run(bench, algo="dqn", **SNAKE)
    peer.send("heartbeat", "me")
    assert peer.expect("snake_head") == ["snake_head", [3, 3]]
    assert peer.expect("snake_body") == ["snake_body", [[2, 3], [1, 3]]]
    assert int(peer.expect("epoch")) > 0
    for elem, data in [("epsilon_min", 0.25), ("mem_type", "random_game"), ("move_delay", "0.5")]:
        peer.send(elem, data)
    until(lambda: order(peer, "pause") == "paused")  # on a busy machine, the first reply is early
    settings = training.learner.settings
    assert (settings.epsilon_floor, settings.replay) == (0.25, "episode")
    until(lambda: {"move_delay": 0.5} in events(RUN, "settings"))


def test_pause_holds_the_training_and_its_clock_and_stop_checkpoints(bench):
    training, peer = open_run(bench)
    assert order(peer, "pause") == "paused"
    held = training.decisions, training.seconds
    assert order(peer, "pause") == "paused"
    assert (training.decisions, training.seconds) == held
    assert order(peer, "resume") == "running"
    until(lambda: training.decisions > held[0])
    assert order(peer, "stop") == "stopped"
    training.ended.result(PATIENCE)
    latest = rows(RUN, "SELECT decisions FROM checkpoints WHERE name = 'latest'")
    assert latest == [(training.decisions,)]
    kinds = [kind for (kind,) in rows(RUN, "SELECT kind FROM events")]
    assert kinds == ["start", "pause", "unpause", "stop"]
    assert list(Path().iterdir()) == [RUN]


def test_a_display_is_told_of_a_pause_and_of_its_end(bench, monkeypatch):
    monkeypatch.setattr(Dawdle, "on_tick", lambda *_: None)  # its naps count as pauses
    told = []

    class Display(sojourn.Callback):
        def on_start(self, training):
            training.pause_listeners.append(lambda training: told.append(training.is_paused))

    _, peer = open_run(bench, callbacks=[Display()])
    order(peer, "pause")
    until(lambda: told == [True])
    order(peer, "resume")
    until(lambda: told == [True, False])


def test_high_scores_reach_snake_lab_as_whole_numbers_and_other_scores_as_they_are(bench):
    _, peer = open_run(bench)
    peer.send("heartbeat", "me")
    told = until(lambda: peer.ask("get_highscore_events", "old_highscore_events"))
    records = rows(RUN, "SELECT score FROM highscore_events")[: len(told)]
    assert [f"{score:d}" for _, score, _ in told] == [f"{score:.0f}" for (score,) in records]
    epoch, score = peer.ask("get_game_score_data", "old_game_score_data")[0]
    assert rows(RUN, f"SELECT score FROM game_score WHERE epoch = {epoch}") == [(score,)]


def test_snake_labs_app_can_start_what_it_stops_and_sets_only_what_its_user_edits(bench):
    router = bench.router()
    training = bench.train(router=router.address)
    until(lambda: router.roster.serving)
    app = bench.peer(router.address, identity=b"SimClient-42")
    for command, path in [("stop", RUN), ("reset", Path("run-2.db"))]:
        assert order(app, command) == "stopped"
        until(lambda: training.server.controller.is_held)
        app.send("learning_rate", 3e-5)
        assert order(app, "start") == "running"
        assert (training.path, training.learner.settings.learning_rate) == (path, 0.002)
    for rate in (0.01, 3e-5):
        app.send("learning_rate", rate)
        until(lambda rate=rate: training.learner.settings.learning_rate == rate)
    training.stop()
    until(lambda: not router.roster.serving)
    app.send("cmd", "start")
    assert app.expect("cur_sim_state") == "stopped"


def test_reset_begins_a_new_file_and_deletes_nothing(bench):
    Path("run-2.db").write_text("someone else's")
    training = bench.train()
    client = bench.live_client(RUN)
    client.configure(Changes(learning_rate=0.125))
    first = until(lambda: client.history.cursor.scores, client)
    client.command("reset")
    until(lambda: client.status.name == "run-3.db" and client.history.records, client)
    pause_and_settle(training, client)
    assert_knows_all(client, "run-3.db")
    assert len(sojourn.open_run(RUN).episodes()) >= first
    assert Path("run-2.db").read_text() == "someone else's"
    assert bench.live_client(Path("run-3.db")).status.settings["learning_rate"] == 0.125
    client.command("stop")
    assert training.ended.result(PATIENCE).path.name == "run-3.db"
    assert sorted(map(str, Path().iterdir())) == ["run-2.db", "run-3.db", "run.db"]


def test_settings_take_effect_and_are_recorded(bench):
    training = bench.train(algo="dqn")
    client = bench.live_client(RUN)
    changes = {"learning_rate": 0.01, "epsilon_start": 0.5, "epsilon_decay": 1.0}
    changes |= {"epsilon_floor": 0.1, "replay": "prioritized"}
    client.configure(Changes(**changes, move_delay=0.2))
    until(lambda: client.status.move_delay == 0.2, client)
    assert client.status.epsilon == training.learner.actor.epsilon == 0.5
    assert training.learner.learning_rate(0) == 0.01
    assert until(lambda: events(RUN, "settings")[1:] and events(RUN, "settings")) == [
        changes,
        {"move_delay": 0.2},
    ]
    assert sojourn.open_run(RUN).settings.items() >= changes.items()


def test_another_algorithm_begins_a_new_run(bench):
    bench.train(learning_rate=0.03)
    client = bench.live_client(RUN)
    client.configure(Changes(algo="dqn", epsilon_floor=0.3))
    until(lambda: client.status.algo == "dqn", client)
    expected = {"epsilon_floor": 0.3, "learning_rate": 0.03, "max_gradient_norm": 10}
    assert sojourn.open_run("run-2.db").settings.items() >= expected.items()
    assert sojourn.open_run(RUN).algo == "ppo"


def test_an_algorithm_that_cannot_take_the_env_leaves_the_run_going(bench):
    training = bench.train("Pendulum-v1")
    client = bench.live_client(RUN)
    client.configure(Changes(algo="dqn"))
    assert "Discrete" in until(lambda: client.notices, client)[0]
    assert not training.stopping


def test_bad_requests_get_errors_and_none_can_name_a_path_or_code(bench):
    training, peer = open_run(bench)
    settings = training.learner.settings
    for elem, data, complaint in [
        ("load", "x.py", "unknown request 'load'"),
        ("roster", {"clients": 0}, "unknown request"),
        ("cmd", "explode", "bad data for cmd"),
        ("cmd", {"reset": "../x.db"}, "bad data for cmd"),
        ("configure", {"encoder": "x.py:Net"}, "unknown field"),
        ("configure", {"out": "x.db"}, "unknown field"),
        ("configure", {"algo": "os:system"}, "bad data"),
        ("configure", {"learning_rate": -1, "move_delay": 1}, "learning_rate cannot be -1"),
        ("configure", {"epsilon_floor": 0.1}, "ppo has no setting epsilon_floor"),
        ("learning_rate", "nan", "learning_rate"),
        ("move_delay", -1, "bad data"),
        ("mem_type", [], "bad data"),
        ("get_history", [1, "a"], "bad data"),
        ("get_history", [2**70, 0, 0], "bad data"),
        ("get_episode", "1; DROP TABLE run", "bad data"),
        ("get_episode", 10**12, "has not ended"),
    ]:
        assert complaint in peer.ask(elem, "error", data), (elem, data)
    peer.socket.send(b'{"sender": "SimClient", "elem": "cmd", "data": "\xff\\ud800"}')
    assert peer.expect("error")
    assert order(peer, "start") == "running"
    assert training.learner.settings == settings
    assert events(RUN, "settings") == []


def test_early_late_and_lossy_clients_all_get_every_row_once(bench, monkeypatch):
    monkeypatch.setattr("sojourn.lab.protocol.PAGE_ROWS", 7)
    training = bench.train()
    early, lossy = bench.live_client(RUN), bench.live_client(RUN)
    until(lambda: early.history.cursor.scores > 60, early)
    lossy._connection.receive()  # and thrown away
    late = bench.live_client(RUN)
    until(lambda: late.history.cursor.scores > 120, early, late, lossy)
    pause_and_settle(training, early, late, lossy)
    for client in (early, late, lossy):
        assert_knows_all(client)


def test_training_outlives_its_router_and_all_reconnect_to_the_next(bench):
    with Router(ANY_PORT).in_background() as router:
        training = bench.train(router=router.address)
        client = bench.live_client(router.address)
    until(lambda: client.trouble, client)
    before = training.episodes
    until(lambda: training.episodes > before + 20)
    bench.router(router.address)
    until(lambda: client.is_live and client.history.cursor.scores > before + 20, client)
    pause_and_settle(training, client)
    assert_knows_all(client)


def test_a_frozen_router_holds_up_neither_training_nor_its_end(bench):
    frozen = bench.enter_context(Router(ANY_PORT))
    training = bench.train(router=frozen.address, **SNAKE)
    client = bench.client(frozen.address)
    until(lambda: frozen.step(0) and client.frames, client)
    before = training.decisions
    until(lambda: training.decisions > before + 500)
    training.stop()
    assert training.ended.result(PATIENCE).path == RUN
    assert list(Path().iterdir()) == [RUN]


@pytest.mark.guard
def test_a_client_of_a_file_follows_it_from_live_to_ended_to_resumed(bench):
    training = bench.train()
    client = bench.live_client(RUN)
    client.command("stop")
    training.ended.result(PATIENCE)
    until(lambda: client.is_browsing and client.history.cursor.scores == training.episodes, client)
    assert client.status.decisions == training.decisions
    resumed = bench.train(resume=True)
    until(lambda: client.is_live and client.status.decisions > 100 + training.decisions, client)
    pause_and_settle(resumed, client)
    assert_knows_all(client)


@pytest.mark.guard
def test_being_watched_does_not_change_what_is_learned(bench):
    arguments = {"decisions": 400, "envs": 2, "hidden": [8], "rollout": 16}
    arguments |= {"epochs": 1, "minibatches": 1}
    under_way = threading.Event()

    class Gated(Errands):
        def step(self, action):
            if self.render_mode is None and not under_way.is_set():
                under_way.wait(0.05)  # slowly, until the live game is under way
            return super().step(action)

    training = bench.train(Gated, **arguments)
    client = bench.live_client(RUN)
    until(lambda: any(frame.steps for frame in client.frames), client)
    under_way.set()
    until(training.ended.done, client)
    sojourn.train(Errands, out="alone.db", **arguments)
    weights = "SELECT tensors FROM checkpoints WHERE name = 'latest'"
    assert rows(RUN, weights) == rows("alone.db", weights)


@pytest.mark.guard
def test_the_live_game_is_the_current_policys_on_an_env_of_its_own(bench):
    training = bench.train(lambda: Errands(picture="at {}"))
    client = bench.live_client(RUN)
    pause_and_settle(training, client)
    policy, start = sojourn.open_run(RUN).policy(), client.frames[-1].game if client.frames else 0

    def whole_game():
        frames = [frame for frame in client.frames if frame.game == start + 3]
        return frames if len(frames) == 4 else None

    frames = until(whole_game, client)
    assert [frame.text for frame in frames] == ["at 0", "at 1", "at 2", "at 3"]
    actions = [int(policy(obs)) for obs in range(3)]
    steps = [step[:2] for frame in frames for step in frame.steps]
    assert steps == [(str(action), 1 + 2 * action) for action in actions]


@pytest.mark.parametrize(
    ("env", "complaint"),
    [(Errands, "only one copy"), (lambda: lambda: Errands(picture="{0.nothing}"), "nothing")],
)
def test_an_env_that_cannot_be_played_says_so_and_trains_on(bench, env, complaint):
    training = bench.train(env())
    client = bench.live_client(RUN)
    assert complaint in until(lambda: client.notices, client)[0]
    until(lambda: not client.status.plays, client)
    assert not training.ended.done()


def test_the_function_serves_only_when_asked_and_the_command_by_default(cli, monkeypatch):
    served = []
    monkeypatch.setattr("sojourn.lab.server.LabServer._open", lambda _: served.append(True))
    with closing(gymnasium.make("sojourn/Workshop-v0")) as env:
        sojourn.train(env, decisions=10)
    assert cli("train", "sojourn/Workshop-v0", "--decisions", 10, "--no-serve").code == 0
    assert served == []
    assert cli("train", "sojourn/Workshop-v0", "--decisions", 10).code == 0
    assert served == [True]


def test_a_users_own_learner_is_watched_steered_and_reset(bench):
    training = bench.train("sojourn/Workshop-v0", algo=QLearning)
    client = bench.live_client(Path("run.db"))
    until(lambda: client.frames and client.history.losses.y, client)
    assert client.status.algorithms == {"QLearning": ["epsilon", "step_size"]}
    client.configure(Changes(algo="Table"))
    assert "unknown algo" in until(lambda: client.notices, client)[0]
    client.command("reset")
    until(lambda: client.status.name == "run-2.db" and training.decisions, client)
    assert type(training.learner) is QLearning
