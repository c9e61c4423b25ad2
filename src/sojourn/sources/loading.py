"""Finding what a user names: "file.py:name", "module:name", "unity:PATH" or a Gymnasium id."""

import importlib
import importlib.util
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from sojourn.core.errors import InputError, unknown_name
from sojourn.sources.unity.source import UnityScene


def load_object(reference: str) -> Any:
    """Import and return what "file.py:name" or "module:name" refers to. This runs that code."""
    where, _, name = reference.rpartition(":")
    if not where:
        raise InputError(f"{reference!r} must read FILE.py:NAME or MODULE:NAME")
    module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{where}: {unknown_name('name', name, defined)}")
    return getattr(module, name)


def find_env(name: str) -> Any:
    """The `EnvSpec` of a Gymnasium id, or the factory that a reference names."""
    if name.startswith("unity:"):
        return partial(UnityScene, name.removeprefix("unity:"))
    where, _, last = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the function or class that builds the env, as in {name}:make_env")
    if name in gymnasium.registry or not where:
        return _registered(name)
    if last.isidentifier():
        return load_object(name)
    _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    return _registered(last)  # Gymnasium's "module:Id-v0", where importing registers the id


def _registered(name: str) -> EnvSpec:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        raise unknown_name("environment", name, gymnasium.registry) from None
    if version is None and (latest := find_highest_version(namespace, stem)) is not None:
        name = f"{name}-v{latest}"
    if name not in gymnasium.registry:
        raise unknown_name("environment", name, gymnasium.registry)
    return gymnasium.registry[name]


def _import_module(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # an installed command does not search the working folder by itself
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module nor a .py file")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, and the fault is in its own imports
        raise InputError(f"there is no module named {name!r}") from None


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    name = f"_sojourn_file_{path.stem}"  # a file called env.py or random.py must shadow nothing
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
