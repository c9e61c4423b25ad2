"""The rule that a role is held to, as a user names it and as a run file keeps it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import map_leaves, take
from sojourn.core.ragged import ragged
from sojourn.sources.loading import load_object
from sojourn.spaces.actions import codec_of
from sojourn.spaces.actors import Rule
from sojourn.spaces.structure import Space

NO_USUAL_HERE = '"usual" stands for what a Model gives as usual= in ask and pick; this env has none'


@dataclass(frozen=True)
class FixedRule:
    """`text` is "random", "usual", FILE.py:NAME or MODULE:NAME; or a label for a `function`."""

    text: str
    function: Rule | None = None
    is_from_file: bool = False

    @classmethod
    def of(cls, rule: Any) -> "FixedRule":
        if isinstance(rule, FixedRule | str):
            return cls(rule) if isinstance(rule, str) else rule
        if not callable(rule):
            raise InputError(f"each of fixed must be a rule or a run, not {rule!r}")
        name = getattr(rule, "__name__", type(rule).__name__)
        return cls(f"<{name.strip('<>')}>", rule)

    def loaded(self, role: str) -> "FixedRule":
        if self.function is not None or self.text in ("random", "usual"):
            return self
        if self.is_from_file:
            raise InputError(
                f"the run held the role {role!r} to {self.text}, and Sojourn runs no code that a "
                f"file names: give it again, with --fixed {role}=... or fixed="
            )
        return FixedRule(self.text, FixedRule.of(load_object(self.text)).function)

    def rule_for(self, role: str, action_space: Space) -> Rule:
        if self.text == "usual":
            raise InputError(NO_USUAL_HERE)
        return self.loaded(role).function or random_rule(action_space)


def random_rule(action_space: Space) -> Rule:
    return partial(_at_random, codec_of(action_space))


def _at_random(codec: Any, obs: Any, mask: Any) -> Any:
    """From the global generator, which is seeded for each scenario as for a model's own draws."""
    rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
    batch = map_leaves(lambda leaf: ragged([leaf]), obs)
    return take(codec.random(1, None if mask is None else mask[None], rng, batch), 0)
