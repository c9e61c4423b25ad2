"""The options of a training. `train`, the command line, config files and sweeps all take these."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from sojourn.core.errors import InputError, unknown_name
from sojourn.learn.algorithms import name_of, online_algorithms
from sojourn.learn.learner import Learner
from sojourn.learn.runtime import UsersEncoder
from sojourn.sources.options import EnvOptions


class TrainingOptions(EnvOptions, total=False):
    """The keywords of `train`. None means the same as leaving one out.

    Attributes:
        algo: "auto" (the default) tries the learners that apply, and goes on with the best. Or
            name one: "ppo", "dqn", "sac", "nac", "search", "linear", a subclass of `Learner` or
            "file.py:Class". A setting that is given picks the first of those that has it.
        objective: "discounted", or "average" for the reward per unit of time in the long run.
            Default: the env's `metadata["objective"]`, else "discounted".
        measure: what policies are judged by, and what a search improves: a KPI, which is better
            lower unless you write "max:NAME". A Model that pays no reward needs one.
        at_most: limits on the means of other figures, as in `{"overtime": 0.5, "p90:wait": 240}`.
            Training finds their prices, and puts any policy that keeps them before the others.
        at_least: likewise.
        warmup: the time at the start of each scenario that is neither learned from nor judged.
        init: a policy to start from: a rule, a `Policy`, a `Run` or a run's path. For a Model
            with usual answers, this and `against` are "usual" unless you give False.
        against: a policy to beat, or a dict of them by name. Evaluations then choose the
            checkpoint that the run hands out, and training ends with a verdict on it. Without it,
            the verdict is against chance and the best constant action. False leaves it out.
        report: write the comparison behind the verdict to this HTML file.
        title: for that report.
        units: for its figures, by KPI, as in `{"wait": "min", "served": "%"}`.
        memory: let the policy remember its episode so far. It is for PPO.
        gamma: the discount per unit of time. Default: the env's `metadata["gamma"]`, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        decisions: stop after this many in all, counting those before a resume. With neither this
            nor `seconds`, "auto" stops by itself, and any other algorithm after 100,000.
        seconds: stop after this much training time, counted likewise.
        seed: the same seed and number of decisions give the same run. Default: 0.
        out: the run file, which must not exist yet. Default: a new one under `runs/`.
        resume: go on with the run at `out`. Options that are left out stay as they were.
        envs: how many copies of the environment to step together.
        device: "cpu" (the default) or "cuda".
        workers: step the copies in this many subprocesses, or 0 for none. By default "auto" and
            population methods spread long work over the machine's cores, with the same result.
        cluster: collect on a Dask cluster: an address, "local:N" or a `Client`. `envs` is then
            the number on each worker.
        keep: how much of the decisions to record: "512MB" (the default), "all" or "none".
        encoder: your own `nn.Module` from scaled observations to features, or a function that
            builds one from the observation space.
        callbacks: instances of `Callback`, which are told what happens.
        evaluate_every: evaluate the greedy policy after every so many decisions.
        stop_at: stop once the score reaches this: the evaluation's, or without `evaluate_every`
            the mean of the recent training episodes.
        progress: show progress on standard error. Default: only if that is a terminal.
        tensorboard: also write the metrics to this folder.
        serve: let `sojourn watch` follow and steer the run.
        router: serve it through the router at this address.
    """

    algo: str | type[Learner] | None
    objective: str | None
    measure: str | None
    at_most: Mapping[str, float] | None
    at_least: Mapping[str, float] | None
    warmup: float | None
    init: Any
    against: Any
    report: str | os.PathLike[str] | None
    title: str | None
    units: Mapping[str, str] | None
    memory: bool
    gamma: float | None
    half_life: float | None
    decisions: float | None
    seconds: float | None
    seed: int | None
    out: str | os.PathLike[str] | None
    resume: bool
    envs: int | None
    device: str
    workers: int | None
    cluster: Any
    keep: str | int | None
    encoder: UsersEncoder | str | None
    callbacks: Sequence[Any]
    evaluate_every: int | None
    stop_at: float | None
    progress: bool | None
    tensorboard: str | os.PathLike[str] | None
    serve: bool
    router: str | None


OPTIONS = tuple(TrainingOptions.__annotations__)
DEFAULTS: TrainingOptions = {
    "algo": "auto",
    "seed": 0,
    "memory": False,
    "resume": False,
    "device": "cpu",
    "callbacks": (),
    "serve": False,
}

# What Stable-Baselines3 calls a thing, and its names here: the first that the algorithm has.
SB3_NAMES = {
    "batch_size": ("minibatches",),
    "buffer_size": ("capacity",),
    "callback": ("callbacks",),
    "clip_range": ("clip",),
    "ent_coef": ("entropy",),
    "env_kwargs": ("env_args",),
    "eval_freq": ("evaluate_every",),
    "exploration_final_eps": ("epsilon_floor",),
    "exploration_fraction": ("epsilon_decay",),
    "exploration_initial_eps": ("epsilon_start",),
    "gae_lambda": ("lam",),
    "gradient_steps": ("decisions_per_update",),
    "max_grad_norm": ("max_gradient_norm",),
    "n_envs": ("envs",),
    "n_epochs": ("epochs",),
    "n_steps": ("rollout", "n"),
    "net_arch": ("hidden",),
    "policy_kwargs": ("hidden",),
    "progress_bar": ("progress",),
    "reward_threshold": ("stop_at",),
    "target_update_interval": ("target_period",),
    "tau": ("target_rate",),
    "tensorboard_log": ("tensorboard",),
    "total_timesteps": ("decisions",),
    "train_freq": ("decisions_per_update",),
    "verbose": ("progress",),
    "vf_coef": ("value_weight",),
}


def settings_among(arguments: Mapping[str, Any], kind: type[Learner]) -> dict[str, Any]:
    """The arguments that are no options, each of which must be a setting of `kind`."""
    fields, algo = kind.Settings.names(), name_of(kind)
    if clashes := sorted(set(fields) & {"env", *OPTIONS}):
        raise InputError(f"{algo}.Settings has the field {clashes[0]!r}, which train takes itself")
    settings = {name: value for name, value in arguments.items() if name not in OPTIONS}
    known = [*fields, *OPTIONS]
    for name in sorted(settings.keys() - set(fields)):
        unknown = f"unknown {algo} setting {name!r}"
        for ours in (ours for ours in SB3_NAMES.get(name, ()) if ours in known):
            raise InputError(
                f"{unknown}; did you mean {ours!r}? docs/sb3.md sets SB3's names beside ours"
            )
        for other, learner in online_algorithms().items():
            for ours in {name, *SB3_NAMES.get(name, ())} & set(learner.Settings.names()):
                raise InputError(f"{unknown}; {ours!r} is a setting of {other}")
        raise unknown_name(f"{algo} setting", name, known)
    return settings
