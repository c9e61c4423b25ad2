"""Sojourn's own environments, and wrappers for anyone's."""

import gymnasium


def register_envs() -> None:
    gymnasium.register("sojourn/Workshop-v0", "sojourn.envs.workshop:Workshop")
