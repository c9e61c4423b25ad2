"""Training a population method: its generations, and now and then a sample of single decisions."""

from sojourn.core.actor import Actor, Population
from sojourn.core.transitions import Transitions
from sojourn.learn.algorithms import checked_population
from sojourn.learn.learner import Learner
from sojourn.scenarios.batches import Batch
from sojourn.scenarios.generations import Generation, generations
from sojourn.scenarios.jobs import Watched
from sojourn.scenarios.racing import race
from sojourn.spaces.actors import RandomActor
from sojourn.training.budget import Stretch
from sojourn.training.session import Session

_SAMPLING_PERIOD = 16  # generations; and before that, after 1, 2, 4 and 8
_SETTLED = 0.6  # of a turn; later steps are too small to mend what a rescaling disturbs
_FIRST_SAMPLE, _SAMPLE = 500, (100, 3000)  # decisions; later ones go by the budget
_FINALISTS = 3


class _Checked:
    """A learner, with a check on every action if it is a user's."""

    def __init__(self, learner: Learner, actor: Actor) -> None:
        self._learner, self.actor = learner, actor
        self.tell, self.trial_decisions = learner.tell, learner.trial_decisions

    def ask(self, progress: float) -> Population:
        return checked_population(self._learner, self._learner.ask(progress))


def train_by_scenarios(session: Session, budget: Stretch) -> None:
    learner, last = session.training.learner, None
    session.evaluator.follows_training = False  # the members are not the policy
    if not learner.generations and not budget.is_over:
        chance = RandomActor(learner.problem.action_space, session.config.seed)
        _show_sample(session, budget, session.training.actor if learner.has_head_start else chance)
    method = _Checked(learner, session.training.actor)
    for last in generations(
        session.batches, method, budget, "the policy", 3 * _FINALISTS, session.pricing.prices
    ):
        learner.generations += 1
        session.recorder.after_learning(last.figures or {})
        is_due = learner.generations.bit_count() == 1 or not learner.generations % _SAMPLING_PERIOD
        if is_due and budget.spent < _SETTLED:
            # The policy itself may let a queue explode, and on that scale all else looks the same.
            _show_sample(session, budget, last.members[last.ranking[0]])
        session.pricing.check_if_due(budget)
        session.evaluator.evaluate_if_due()
    if last and not budget.is_over:
        _play_off(session, budget, last)


def _show_sample(session: Session, budget: Stretch, actor: Actor) -> None:
    learner, seen = session.training.learner, list[Watched]()
    least = _SAMPLE[0] if learner.generations else _FIRST_SAMPLE
    decisions = min(max(budget.decisions / 2000, least), _SAMPLE[1])
    name = f"sample {session.training.decisions}"
    batch = Batch(name, decisions, budget.decisions_left, watch=seen.append, is_watched_late=True)
    session.batches.prepare(batch)
    session.batches.play([actor], batch)
    if seen:
        learner.learn(Transitions.concatenate([each.batch for each in seen]), budget.progress)


def _play_off(session: Session, budget: Stretch, last: Generation) -> None:
    """On what is too little for a generation, a member that is surely better takes over.

    Where scenarios must be whole, there may be too few generations for the steps to get there.
    """
    policy, left = session.training.actor, budget.decisions_left
    actors = {"policy": policy} | {str(n): last.members[n] for n in last.ranking[:_FINALISTS]}
    result = race(session.batches, actors, Batch("play-off", left, left))
    if result.is_surely_better(best := result.ranking[0], "policy"):
        policy.load_weights(actors[best].weights())
