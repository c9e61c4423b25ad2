"""What a run file says of the training that makes it."""

import math

from sojourn.core.discount import choose_gamma, log_of
from sojourn.core.objective import choose_objective
from sojourn.sources.base import Source
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY
from sojourn.sources.options import env_options
from sojourn.spaces.names import fitting_names
from sojourn.spaces.roles import ROLES_KEY
from sojourn.store.header import Header, StoredOptions, to_json
from sojourn.training.config import TrainingConfig


def would_make(config: TrainingConfig, header: Header) -> bool:
    """Whether `config`, but for its budget, is the one that made the run with `header`."""
    ours = config.env_name, config.algo, config.factory.stored_options, _stored_envs(config)
    stored = EnvFactory(None, **env_options({}, header.env_options)).stored_options
    theirs = header.env, header.algo, stored, header.options.envs
    then = header.options
    aims = (
        (config.given_gamma, config.given_objective, config.goals.stored),
        (then.gamma, then.objective, then.goals),
    )
    is_alike = to_json((ours, config.memory)) == to_json((theirs, header.memory))
    is_alike &= aims[0] == aims[1]
    return is_alike and config.settings == config.settings.changed(header.settings)


def header_for(config: TrainingConfig, source: Source) -> Header:
    """What the run file should now say. A resumed run must be the same problem."""
    metadata, has_gamma = source.metadata, config.given_gamma is not None
    objective = choose_objective(config.given_objective, has_gamma, metadata.get("objective"))
    if config.resumed and not config.given.keys() & {"objective", "gamma", "half_life"}:
        objective = config.resumed.objective
    is_average = objective == "average"
    header = Header.new(
        source.observation_space,
        source.action_space,
        env=config.env_name,
        env_options=config.factory.stored_options,
        objective=objective,
        gamma=1.0
        if is_average
        else choose_gamma(config.given_gamma, declared=metadata.get("gamma")),
        init=config.init[0] if config.init else config.resumed and config.resumed.init,
        awaiting_init=config.resumed.awaiting_init if config.resumed else [],
        against=list(config.against),
        algo=config.algo,
        settings=config.settings.as_data(),
        custom_encoder=config.encoder is not None,
        memory=config.memory,
        roles=metadata.get(ROLES_KEY, []),
        is_paid=SURVEY_KEY not in metadata or metadata[SURVEY_KEY].is_paid,
        names=fitting_names(source.metadata, source.observation_space, source.action_space),
        seed=config.seed,
        options=StoredOptions(
            gamma=config.given_gamma,
            decisions=config.budget.decisions,
            seconds=config.budget.seconds,
            is_open=config.budget.is_open,
            envs=_stored_envs(config),
            objective=config.given_objective,
            **config.goals.stored,
            keep=str(config.keep),
            evaluate_every=config.evaluate_every,
            stop_at=config.stop_at,
        ),
    )
    if before := config.resumed:
        for name in ("objective", "roles"):
            if getattr(header, name) != getattr(before, name):
                config.refuse_change(name, getattr(before, name), getattr(header, name))
        if not math.isclose(log_of(header.gamma), log_of(before.gamma), rel_tol=1e-9):
            config.refuse_change("gamma", before.gamma, header.gamma)
        for i, name in enumerate(["observation_space", "action_space"]):
            if getattr(header, name) != getattr(before, name):
                config.refuse_change(name, before.spaces[i], header.spaces[i])
    return header


def _stored_envs(config: TrainingConfig) -> int | None:
    """Each contender of a race has its own default."""
    return config.options.get("envs") if config.is_portfolio else config.envs
