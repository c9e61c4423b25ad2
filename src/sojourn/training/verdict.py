"""How the chosen checkpoint stands, on fresh scenarios, against the user's rule or simple ones."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sojourn.analysis.compare import play_actors
from sojourn.analysis.comparison import Comparison
from sojourn.analysis.setup import Setup
from sojourn.analysis.units import Units
from sojourn.analysis.verdicts import sentence_on
from sojourn.core.actor import Actor
from sojourn.core.errors import warn
from sojourn.scenarios.batches import count_scenarios
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.results import PairedResults, Standing
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.constants import constant_actors
from sojourn.spaces.roles import RoleSpaces
from sojourn.training.budget import BudgetShare
from sojourn.training.session import Session

_AGAINST_A_RULE = 0.2, 20, 6  # as for `Evaluator.count`
_SHARE, _WANTED, _FEWEST = 0.02, 12, 6  # against simple baselines, whose gaps are mostly wide
_LONGEST_SCENARIO = 1 / 12  # of the budget
_PATIENCE = 20  # times a scenario of the policy's; one that takes longer may never end
_ON_EACH_CONSTANT = 2  # scenarios


def give_verdict(session: Session) -> Sequence[Outcome]:
    """Returns the outcomes of the chosen checkpoint, if it could be judged."""
    training, evaluator, config = session.training, session.evaluator, session.config
    chosen, baselines = evaluator.chosen, evaluator.baselines
    ours = next(name for name in ("the learned policy", "the new policy") if name not in baselines)
    job = ScenarioJob(chosen.actor, [], name=ours, warmup=config.goals.warmup)
    if baselines:
        job = replace(job, seeds=_seeds(session, "verdict", evaluator.count(*_AGAINST_A_RULE)))
        actors = {ours: chosen.actor} | baselines
        outcomes = play_actors(session.pool, actors, job)
    else:
        job, actors, outcomes = _against_simple_policies(session, job)
    if len(outcomes) < 2:
        excuse = (
            "The policy was not judged, since its scenarios are long beside the budget, or do not "
            "end. Give a horizon, or use compare."
        )
        training.writer.update_header(verdict=excuse, is_ahead=None)
        if config.report:
            warn(f"{excuse} There is no report")
        return outcomes.get(ours, [])
    result = Comparison(outcomes, session.criterion, Setup.of(session.pool, job, config.seed))
    session.criterion.refuse_unknown(result.figures)
    result.baseline = next(name for name in result.ranking if name != ours)
    result.units = Units(result.figures, config.goals.units)
    if result.status(ours) != "broken" and not evaluator.holds_a_start:
        result.prices = session.pricing.worth()
    _record(session, result, ours, chosen.decisions)
    if config.report:
        from sojourn.training.report import write_report  # scikit-learn, for the short rule

        write_report(session, result, {name: actors[name] for name in outcomes}, job)
    return outcomes[ours]


def _record(session: Session, result: Comparison, ours: str, decisions: int) -> None:
    training, others = session.training, [name for name in result.policies if name != ours]
    story = " ".join(sentence_on(result, ours, name, result.units) for name in others)
    for name in (ours, "always", "chance"):
        story = story.replace(f". {name} ", f". {name.capitalize()} ")
    verdict = (
        f"On {result.scenarios:,} fresh scenarios of {result.setup}, with the checkpoint at "
        f"{decisions:,} decisions: {' '.join([story, *result.sentences_on_limits])}"
    )
    is_ahead = all(result.is_ahead(ours, name) for name in others)
    leads = (
        result.status(n) == "broken" or result.standing(ours, n) is Standing.AHEAD for n in others
    )
    if session.pool.local.seats and all(result.is_level(ours, name) for name in others):
        verdict += " In a zero-sum game, use compare with an --opponent."
    elif all(result.status(name) == "broken" for name in result.policies):
        warn(verdict := f"{_out_of_reach(result)} {verdict}")
    elif result.status(ours) == "cannot tell" and all(leads):
        warn(verdict := f"{verdict} Before you adopt it, let compare play more scenarios.")
    elif not is_ahead:
        lost = [name for name in others if result.is_ahead(name, ours)]
        opening = f"Training lost to {' and '.join(lost)}. " * bool(lost)
        own = "" if session.evaluator.baselines else ", if you have one"
        if session.evaluator.holds_a_start:
            verdict += " Nothing that was learned clearly beat the start, so that is the policy."
        verdict = f"{opening}{verdict} Keep your rule{own}. {_advice(session, result)}"
        warn(verdict)
    training.writer.update_header(verdict=verdict, is_ahead=is_ahead, prices=result.prices)
    training.record_event("verdict", result.to_data() | {"checkpoint": decisions})


def _out_of_reach(result: Comparison) -> str:
    nearest, limits, units = result.ranking[0], result.criterion.limits, result.units
    reached = " and ".join(
        f"{units.label(column)} {units.show(result.mean(nearest, column), column)}"
        for column in dict.fromkeys(limit.column for limit in limits)
    )
    subject = "The limits cannot be met together" if len(limits) > 1 else "The limit cannot be met"
    return (
        f"{subject}, by any policy that was found. The nearest is {nearest}, with {reached}. "
        "Loosen a limit, or train for longer."
    )


def _advice(session: Session, result: Comparison) -> str:
    if result.standing(*result.ranking[:2]) is Standing.ONE_SCENARIO:
        return "Mend that, and train again."
    training, has_rule = session.training, bool(session.evaluator.baselines)
    is_endless = result.criterion.column == "score" and not training.has_terminated
    ideas = {
        'algo="auto"': not session.config.is_portfolio,
        'objective="average"': is_endless,
        "init= with your rule": training.writer.header.init is None,
        "more decisions": True,
    }
    tries = ", ".join(idea for idea, applies in ideas.items() if applies)
    needed = "all that the rule looks at" if has_rule else "what a good choice depends on"
    return f"Try {tries}, and check that the observation holds {needed}."


def _against_simple_policies(
    session: Session, job: ScenarioJob
) -> tuple[ScenarioJob, dict[str, Actor], dict[str, list[Outcome]]]:
    """Chance, and the best constant action. One that fails or never ends is left out."""
    budget, player = BudgetShare(session.training).decisions, session.pool.local
    first = replace(job, seeds=_seeds(session, "length", 1), is_final=False)
    if not (probe := _whole(session, replace(first, most_decisions=_LONGEST_SCENARIO * budget))):
        return job, {}, {}
    length = max(probe[0].decisions, 1)
    share = _AGAINST_A_RULE[0] if session.criterion.limits else _SHARE
    count = count_scenarios(
        share * budget, length, int(np.clip(budget / 2 / length, _FEWEST, _WANTED))
    )
    most = _PATIENCE * max(
        length, session.training.decisions / (session.training.episodes or np.inf)
    )
    job = replace(job, seeds=_seeds(session, "verdict", count), most_decisions=max(most, 1000))

    spaces = RoleSpaces(player.observation_space, player.action_space)
    constants = constant_actors(spaces, player.names)
    seeds = _seeds(
        session, "constants", max(int(count * _SHARE / share) // len(constants), _ON_EACH_CONSTANT)
    )
    tried = {
        name: outcomes
        for name, actor in constants.items()
        if (outcomes := _whole(session, replace(job, actor=actor, seeds=seeds, is_final=False)))
    }
    actors = {job.name: job.actor, "chance": RandomActor(player.action_space, 0)}
    if tried:
        best = PairedResults(tried, session.criterion).ranking[0]
        actors[best] = constants[best]
    played = {name: _whole(session, replace(job, actor=actor)) for name, actor in actors.items()}
    return job, actors, {name: own for name, own in played.items() if own and played[job.name]}


def _whole(session: Session, job: ScenarioJob) -> list[Outcome]:
    """Nobody has asked for these scenarios, so a model that fails in them must not fail the run."""
    with suppress(Exception):
        (outcomes,) = session.pool.play([job])
        return outcomes if all(each.is_whole for each in outcomes) else []
    return []


def _seeds(session: Session, purpose: str, count: int) -> list[int]:
    purpose = f"{purpose} {session.training.decisions}"
    return scenario_seeds(session.config.seed, range(count), purpose)
