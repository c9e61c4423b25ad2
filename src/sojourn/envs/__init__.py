"""Sojourn's own environments, and wrappers for anyone's."""

import gymnasium

_WITH_VECTOR_FORM = {
    "Snake": "snake.envs",
    "SnakeRuns": "snake.envs",
    "CrissCross": "queues.envs",
    "ReentrantLine": "queues.envs",
    "LostSales": "inventory.envs",
    "JobShop": "shops.envs",
}


def register_envs() -> None:
    gymnasium.register("sojourn/Workshop-v0", "sojourn.envs.workshop:Workshop")
    gymnasium.register("sojourn/DynamicShop-v0", "sojourn.envs.shops.dynamic:DynamicShop")
    for name, module in _WITH_VECTOR_FORM.items():
        gymnasium.register(
            f"sojourn/{name}-v0",
            f"sojourn.envs.{module}:{name}",
            vector_entry_point=f"sojourn.envs.{module}:Vector{name}",
        )
