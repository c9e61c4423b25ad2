"""The rest of the product takes a Model."""

import inspect
import json
import random
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import sojourn
from sojourn import Model
from tests.support.dask import Cluster
from tests.support.problems import WORKSHOP

EXAMPLES = Path(__file__).parents[2] / "examples/models"


def workshop(agents, seed, has_clock=True):
    rng, machine, wear, now = np.random.default_rng(seed), agents["machine"], 0, 0.0
    if has_clock:
        agents.clock = lambda: now
        machine.set_reward_rate(-WORKSHOP.cost_rate)
    while now < WORKSHOP.horizon:
        job = machine.ask({"wear": str(wear)}, among=range(3), allowed=WORKSHOP.allowed[wear])
        now += (hours := rng.exponential(WORKSHOP.mean_time[wear, job]))
        machine.reward(WORKSHOP.pay[wear, job] - (0 if has_clock else WORKSHOP.cost_rate * hours))
        wear = int(WORKSHOP.moves[wear, job].cumsum()[:-1].searchsorted(rng.random()))


@pytest.mark.parametrize(
    ("algo", "has_clock"),
    [
        ("ppo", True),
        pytest.param("dqn", True, marks=pytest.mark.slow),
        pytest.param("ppo", False, marks=pytest.mark.slow),
        pytest.param("dqn", False, marks=pytest.mark.slow),
    ],
)
@pytest.mark.guard
def test_the_workshop_reaches_its_optimum_and_only_with_its_clock(algo, has_clock):
    model = Model(workshop, gamma=WORKSHOP.gamma)
    policy = sojourn.train(model, algo=algo, env_args={"has_clock": has_clock}).policy()
    jobs = tuple(policy({"wear": str(wear)}, WORKSHOP.allowed[wear]) for wear in range(5))
    if has_clock:
        assert jobs == WORKSHOP.optimum()
    else:
        assert WORKSHOP.value(jobs) < 0.5 * WORKSHOP.value(WORKSHOP.optimum())


def parcels(agents, seed, limit=6):
    """A van is the cheaper above `limit`, and today everything goes by bike."""
    rng, cost = random.Random(seed), 0.0
    for _ in range(10):
        weight = rng.uniform(0, 10)
        seen = {"weight": weight, "fragile": rng.random() < 0.5}
        way = agents["desk"].ask(seen, among=["bike", "van"], usual="bike")
        cost += weight if way == "bike" else limit
    return {"cost": cost}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("parcels") / "run.db"
    return sojourn.train(parcels, measure="cost", decisions=30_000, out=out)


def test_a_measure_is_enough_and_usual_is_the_start_and_the_opponent(trained):
    assert "the learned policy is ahead of usual" in trained.verdict
    ways = trained.policy().batch([{"weight": each, "fragile": False} for each in (2, 9.5)])
    assert ways == ["bike", "van"]


def test_the_summary_has_a_score_and_a_gamma_only_if_the_model_pays_rewards(trained, cli):
    def paid(agents, seed):
        figures = parcels(agents, seed)
        agents.reward(-figures["cost"])
        return figures

    def labels(run):
        return {line.split()[0] for line in cli("show", run.path).out.splitlines()}

    assert labels(trained) & {"score", "gamma", "KPIs"} == {"KPIs"}
    run = sojourn.train(paid, algo="ppo", measure="cost", decisions=2000, against=False)
    assert labels(run) >= {"score", "gamma", "KPIs"}


def test_explain_speaks_in_the_models_words_and_its_code_is_a_rule_for_it(trained):
    explanation = sojourn.explain(trained, parcels, scenarios=30)
    explanation.save("rule.py")
    code, names = Path("rule.py").read_text(), {}
    assert all(word in code for word in ("weight", "bike", "van"))
    exec(code, names)
    result = sojourn.compare(parcels, {"rule": names["rule"], "usual": "usual"}, measure="cost")
    assert result.is_ahead("rule", "usual")


def test_onnx_has_its_names_and_gives_its_answers(trained, cli):
    assert cli("export", trained.path, "--to", "onnx", "--out", "policy.onnx").code == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    about = {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
    assert about["feature_names"] == ["weight", "fragile"]
    inputs = {"obs": np.float32([[2, 0], [9.5, 0]]), "mask": np.ones((2, 2), bool)}
    assert [about["action_names"][each] for each in session.run(None, inputs)[0]] == ["bike", "van"]


def test_tune_finds_the_limit():
    def by_weight(parcel, allowed, above=1.0):
        return "van" if parcel["weight"] > above else "bike"

    result = sojourn.tune(
        parcels, by_weight, {"above": (0.0, 10.0)}, measure="cost", decisions=8000
    )
    assert result.params["above"] == pytest.approx(6, abs=0.5)


@pytest.mark.parametrize("algo", ["auto", "ppo", "dqn", "search"])
def test_a_resumed_run_keeps_its_measure_and_its_opponent(algo):
    sojourn.train(parcels, measure="cost", algo=algo, decisions=2000, out="run.db")
    run = sojourn.train(parcels, decisions=4000, out="run.db", resume=True)
    assert run.episodes()["decisions"].sum() >= 3900
    assert "usual" in run.verdict
    assert "cost" in run.verdict


@pytest.mark.guard
def test_workers_and_dask_give_the_same_figures_and_can_train(trained, tmp_path):
    Path("model.py").write_text(f"import random\n{inspect.getsource(parcels)}")
    model, policies = "model.py:parcels", {"learned": trained, "usual": "usual"}
    here = sojourn.compare(model, policies, scenarios=20).table
    with closing(Cluster(tmp_path)) as cluster:
        cluster.add_worker()
        for where in ({"workers": 2}, {"cluster": cluster.address}):
            assert sojourn.compare(model, policies, scenarios=20, **where).table.equals(here)
            run = sojourn.train(model, measure="cost", algo="ppo", decisions=2500, **where)
            assert len(run.episodes()) > 200


@pytest.mark.guard
def test_on_the_command_line_it_is_a_file_and_a_name(cli):
    shutil.copy(EXAMPLES / "emergency.py", ".")
    model = "emergency.py:emergency"
    assert cli("check", model).code == 0
    assert "--measure" in cli("train", model).error
    result = cli("train", model, "--measure", "delay", "--decisions", 3000, "--out", "run.db")
    assert "usual" in result.out
    table = cli("compare", model, "run.db", "usual", "--scenarios", 4).out
    assert ("delay" in table, "plain return" in table) == (True, False)
    assert "cubicle wait" in cli("evaluate", "run.db", "--env", model, "--episodes", 4).out


def depot(agents, seed, seen=None):
    """Every kind of question in one model."""
    rng = random.Random(seed)
    for _ in range(8):
        loads = [{"size": rng.random()} for _ in range(rng.randint(2, 4))]
        context = {"wet": rng.random() < 0.5}
        load = agents["crane"].pick(loads, context=context, usual=loads[0])
        allowed = ["rail", "road"] if load["size"] > 0.3 else ["road"]
        way = agents["gate"].ask(load, among=["rail", "road"], allowed=allowed, usual="road")
        fuel = agents["pump"].ask(load, between=(0.0, 1.0), usual=1.0)
        agents["crane"].reward(load["size"])
        agents["gate"].reward(way == "rail")
        agents["pump"].reward(-fuel)
        if seen is not None:
            seen.append([each["size"] for each in loads])


@pytest.mark.parametrize("algo", ["ppo", "auto"])
@pytest.mark.guard
def test_picks_learn_beside_other_questions_and_are_recorded(algo, cli):
    assert sojourn.check(depot).ok
    run = sojourn.train(depot, algo=algo, decisions=40_000, out="run.db")
    assert "the learned policy is ahead of usual" in run.verdict
    loads = [{"size": size, "wet": True} for size in (0.1, 0.9, 0.2)]
    assert run.policy(role="crane")(loads) == 1
    assert run.policy(role="gate")({"size": 0.8}) == "rail"
    assert cli("show", "run.db").code == 0
    sojourn.compare(depot, {"learned": run, "random": "random"}, scenarios=3).save("report.html")


def test_the_run_file_has_each_set_of_candidates_as_it_was():
    seen = []
    model = Model(lambda agents, seed: depot(agents, seed, seen))
    options = {"envs": 1, "init": False, "against": False, "decisions": 200}
    batch = sojourn.train(model, algo="ppo", **options).transitions()
    sets = batch.obs["obs"]["crane"]["candidates"][batch.obs["role"] == 0]
    played = {np.float32(sizes).tobytes() for sizes in seen}
    assert len(sets) > 50
    assert {each.tobytes() for each in sets} <= played
    sizes = batch.obs["obs"]["gate"][batch.obs["role"] == 1, 0]
    assert (batch.mask[batch.obs["role"] == 1, 0] == (sizes > 0.3)).all()
