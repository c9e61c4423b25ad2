"""Sojourn's own environments, and wrappers for anyone's."""

import gymnasium


def register_envs() -> None:
    gymnasium.register("sojourn/Workshop-v0", "sojourn.envs.workshop:Workshop")
    for name in ("Snake", "SnakeRuns"):
        gymnasium.register(
            f"sojourn/{name}-v0",
            f"sojourn.envs.snake.envs:{name}",
            vector_entry_point=f"sojourn.envs.snake.envs:Vector{name}",
        )
