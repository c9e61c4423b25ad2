"""Sending the user's code to other processes, which cannot import it by name."""

import pickle
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sojourn.core.errors import InputError
from sojourn.sources.factory import EnvFactory
from sojourn.sources.loading import is_loaded_by_path
from sojourn.sources.pickling import dumps


def portable(factory: EnvFactory) -> EnvFactory:
    """`factory` with the thing itself in place of its name, which workers may not know."""
    target = factory.target
    if isinstance(target, EnvSpec) and isinstance(target.entry_point, str):
        creator: Any = load_env_creator(target.entry_point)
        target = replace(target, entry_point=creator)
    fixed = {role: rule.loaded(role) for role, rule in factory.fixed.items()}
    return factory.changed(target, fixed=fixed)


def pack(value: object) -> bytes:
    """A pickle that carries the user's own modules by value, since workers do not have them."""
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _users_modules() if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"the environment or policy cannot be sent to the workers ({error}); "
            "name a function that builds it, and open files or connections in there"
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _users_modules() -> list[ModuleType]:
    """The loaded modules beside the user's env file or script, or in the working folder."""
    return _users_among(tuple(map(id, list(sys.modules.values()))), Path.cwd())


@lru_cache(1)
def _users_among(_loaded: tuple[int, ...], folder: Path) -> list[ModuleType]:
    files = {
        module: Path(file).resolve()
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and module.__name__ == name
    }
    named = [f for m, f in files.items() if is_loaded_by_path(m) or m.__name__ == "__main__"]
    homes = {folder.resolve(), *(file.parent for file in named)}
    installed = {
        Path(p).resolve() for p in (sys.prefix, sys.base_prefix, Path(__file__).parents[1])
    }
    return [
        module
        for module, file in files.items()
        if file.suffix == ".py"
        and "site-packages" not in file.parts
        and homes & (folders := set(file.parents))
        and not installed & folders
    ]
