import shutil
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import distributed
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.sources.cluster.dask import connect
from sojourn.sources.workers import WorkerTraceback
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from tests.support.dask import Cluster
from tests.support.problems import WORKSHOP
from tests.support.processes import sql, wait_until

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def staffed(tmp_path_factory):
    """Two workers that no test harms."""
    with closing(Cluster(tmp_path_factory.mktemp("dask"))) as cluster:
        cluster.add_worker(), cluster.add_worker()
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client


@pytest.fixture
def cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster


class Script(TimedCallback):
    """Runs a generator, which yields conditions to wait for, beside the training."""

    def __init__(self, steps):
        self.steps = steps

    def on_start(self, training):
        self.steps = self.steps(training)
        self.condition = next(self.steps)

    def on_tick(self, training):
        if self.condition():
            self.condition = next(self.steps, lambda: False)


def streams_seen(training):
    return {s for (s,) in sql(training.config.path, "SELECT DISTINCT stream FROM episodes")}


def assert_episodes_are_whole(run):
    data = run.transitions()
    goes_on = ~data.ended[:-1]
    assert np.array_equal(data.next_obs[:-1][goes_on], data.obs[1:][goes_on])
    assert (
        len(set(data.duration))
        == len(data)
        == sql(run.path, "SELECT sum(decisions) FROM episodes")[0][0]
    )


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.guard
def test_a_users_files_reach_the_workers(staffed, algo):
    Path(f"rules_{algo}.py").write_text("def bonus(): return 1000")
    Path("shop.py").write_text(f"""
import gymnasium, rules_{algo}, sojourn
def make():
    env = gymnasium.make("sojourn/Workshop-v0")
    return gymnasium.wrappers.RecordEpisodeStatistics(env) if rules_{algo}.bonus() else None
""")
    run = sojourn.train("shop.py:make", algo=algo, cluster=staffed, decisions=2500)
    assert_episodes_are_whole(run)
    assert (run.env, staffed.status) == ("shop.py:make", "running")
    assert np.isfinite(run.metrics()["loss"]).all()


@pytest.mark.guard
def test_a_simpy_simulation_with_several_agents(staffed):
    Path("cranes.py").write_text("""
from gymnasium.spaces import Discrete
from sojourn.sources.simpy import Simulation

def build(sim, agents, rng):
    def work(agent, hours):
        while True:
            agent.reward((yield agent.decide(hours)))
            yield sim.timeout(hours)
    for hours in (1, 3):
        sim.process(work(agents[hours], hours))

def make():
    return Simulation(build, Discrete(4), Discrete(2), horizon=30)
""")
    run = sojourn.train("cranes.py:make", cluster=staffed, decisions=4000)
    data = run.transitions()
    assert np.array_equal(data.duration, data.obs)
    assert set(run.episodes()["decisions"]) == {10, 30}
    assert run.policy()(1) == 1


def test_an_error_in_the_env_comes_back_with_its_traceback(staffed):
    Path("faulty.py").write_text("""
from sojourn.envs.workshop import Workshop
class Faulty(Workshop):
    def step(self, action):
        return 1 / 0
""")
    with pytest.raises(WorkerTraceback, match=r"line 5, in step\n(    .*\n)*ZeroDivisionError"):
        sojourn.train("faulty.py:Faulty", algo="ppo", cluster=staffed)


@pytest.mark.guard
def test_a_sweep_on_the_cluster_gives_the_runs_that_it_gives_here(staffed, cli):
    command = ("sweep", "sojourn/Workshop-v0", "--seeds", "2", "--set", "horizon=20")
    assert cli(*command, "--decisions", "1100", "--out", "here").code == 0
    remote = (*command, "--out", "there", "--cluster", staffed.scheduler.address)
    assert cli(*remote, "--decisions", "1100").code == 0
    here, there = (sojourn.open_run(f"{folder}/seed=1.db") for folder in ("here", "there"))
    assert np.array_equal(here.transitions().reward, there.transitions().reward)
    assert cli(*remote, "--decisions", "1600").code == 0
    assert (there.env, len(there.transitions())) == ("sojourn/Workshop-v0", 1600)


@pytest.mark.guard
def test_workers_may_freeze_die_and_join(cluster):
    first = cluster.add_worker()

    def steps(training):
        yield lambda: training.decisions > 500
        first.send_signal(signal.SIGSTOP)
        cluster.add_worker()
        yield lambda: len(streams_seen(training)) == 8  # so the frozen one held nothing up
        first.kill()
        yield lambda: sql("run.db", "SELECT * FROM games WHERE interrupted")
        training.stop()

    config = TrainingConfig(
        "sojourn/Workshop-v0", algo="ppo", cluster=cluster.address, seconds=300, out="run.db"
    )
    with pytest.warns(SojournWarning, match="is lost"):
        run = TrainingLoop(config, [Script(steps)]).run()
    cut = run.episodes().query("interrupted")
    assert set(cut["stream"]) <= {0, 1, 2, 3}
    assert (len(cut) > 0, cut["truncated"].all()) == (True, True)
    assert_episodes_are_whole(run)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@pytest.mark.parametrize(("algo", "kill"), [("ppo", False), ("ppo", True), ("dqn", True)])
def test_two_workers_reach_the_workshops_optimum(cluster, algo, kill):
    doomed, _ = cluster.add_worker(), cluster.add_worker()

    def steps(training):
        yield lambda: kill and training.progress > 0.5
        doomed.kill()

    run = TrainingLoop(
        TrainingConfig("sojourn/Workshop-v0", algo=algo, cluster=cluster.address), [Script(steps)]
    ).run()
    assert WORKSHOP.actions_of(run.policy()) == WORKSHOP.optimum()
    assert run.episodes()["stream"].nunique() == 8
    assert run.episodes()["interrupted"].any() == kill


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise ImportError('absent')", "cannot import Sojourn"),
        ("__version__ = '9'", "has Sojourn 9"),
    ],
)
@pytest.mark.guard
def test_a_worker_without_this_sojourn_is_named(cluster, cli, source, message):
    (cluster.folder / "shadow").mkdir()
    (cluster.folder / "shadow/sojourn.py").write_text(source)
    cluster.add_worker(PYTHONPATH=str(cluster.folder / "shadow"))
    error = cli(
        "train", "CartPole-v1", "--cluster", cluster.address, "--out", "run.db", "--no-serve"
    ).error
    assert (message in error, "the worker at tcp://127.0.0.1" in error) == (True, True)
    assert not Path("run.db").exists()


def test_an_unreachable_scheduler_is_named(cli, monkeypatch):
    monkeypatch.setattr("sojourn.sources.cluster.dask._CONNECT_SECONDS", 0.3)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        error = cli("train", "CartPole-v1", "--cluster", address).error
    assert f"cannot reach a Dask scheduler at {address}" in error
    assert "number of workers" in cli("train", "CartPole-v1", "--cluster", "local:many").error


@pytest.mark.slow
def test_a_scheduler_that_dies_ends_the_run_with_its_checkpoint(cluster):
    cluster.add_worker()

    def steps(training):
        yield lambda: training.decisions > 10_000  # so that it has learned something
        cluster.scheduler.kill()

    config = TrainingConfig(
        "CartPole-v1", algo="ppo", cluster=cluster.address, seconds=300, out="run.db"
    )
    with pytest.raises(SojournError, match="scheduler is lost"):
        TrainingLoop(config, [Script(steps)]).run()
    assert sojourn.open_run("run.db").policy().value(np.zeros(4)) > 0


@pytest.mark.slow
def test_a_local_cluster(cli):
    assert cli("train", "CartPole-v1", "--cluster", "local:2", "--decisions", "3000").code == 0
    assert len(sojourn.open_run("runs/CartPole-v1-1.db").transitions()) >= 3000


@pytest.mark.slow
def test_an_env_that_aborts_each_worker_is_named(cli):
    Path("aborting.py").write_text("""
import os, resource
from sojourn.envs.workshop import Workshop
class Aborting(Workshop):
    def step(self, action):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
""")
    result = cli("train", "aborting.py:Aborting", "--algo=ppo", "--cluster=local:1", "--out=run.db")
    assert "3 workers in a row died before their first rollout" in result.error
    assert not Path("run.db").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the cluster has no workers")
def test_an_adaptive_cluster_scales_up_from_nothing():
    with connect("local:1") as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="100ms")
        wait_until(lambda: not client.nthreads())
        run = sojourn.train("CartPole-v1", cluster=client, decisions=3000, seconds=120)
        assert len(run.transitions()) >= 3000
        wait_until(lambda: not client.nthreads())


@pytest.mark.slow
def test_an_env_may_have_subprocesses_on_a_local_cluster():
    Path("pool.py").write_text("""
import gymnasium
def make():
    return gymnasium.vector.AsyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
""")
    run = sojourn.train("pool.py:make", cluster="local:2", decisions=1000)
    assert len(run.transitions()) >= 1000


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_options_pass_through(cli, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    tls = ("--tls-ca-file", "cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    with closing(Cluster(tmp_path, *tls, "--protocol", "tls")) as cluster:
        cluster.add_worker()
        command = ("train", "CartPole-v1", "--cluster", cluster.address, "--decisions", "500")
        assert "cannot reach a Dask scheduler at tls://" in cli(*command).error
        assert cli(*command, *tls).code == 0
