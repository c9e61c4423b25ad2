"""Finding what a user names: "file.py:name", "module:name", "unity:PATH" or a Gymnasium id."""

import importlib
import importlib.machinery
import importlib.util
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id

from sojourn.core.errors import InputError, exit_as_error, unknown_name
from sojourn.sources.unity.scene import UnityScene

_BY_PATH = "__sojourn_loaded__"


def load_object(reference: str) -> Any:
    """Import and return what "file.py:name" or "module:name" refers to. This runs that code."""
    where, _, name = reference.rpartition(":")
    if not where:
        raise InputError(f"{reference!r} must read FILE.py:NAME or MODULE:NAME")
    module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    return _attribute(module, where, name)


def find_env(name: str) -> Any:
    """The `EnvSpec` of a Gymnasium id, or the factory that a reference names."""
    if name.startswith("unity:"):
        return partial(UnityScene, name.removeprefix("unity:"))
    where, _, last = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the function or class in that file too, as in {name}:NAME")
    if name in gymnasium.registry or not where:
        return _registered(name)
    module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    if hasattr(module, last) or (last.isidentifier() and not is_registered(last)):
        return _attribute(module, where, last)
    return _registered(last)  # Gymnasium's "module:Id-v0", where importing registers the id


def is_registered(name: str) -> bool:
    """Whether Gymnasium or PettingZoo knows this id. Nothing that `name` says is imported."""
    return _lookup(name) is not None


def _registered(name: str) -> Any:
    if (found := _lookup(name)) is not None:
        return found
    error = unknown_name("environment", name, gymnasium.registry)
    if "did you mean" in str(error):
        raise error
    raise InputError(
        f"unknown environment {name!r}; if a package registers it, write PACKAGE:{name}"
    )


def _lookup(name: str) -> Any:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    latest = find_highest_version(namespace, stem) if version is None else None
    full = name if latest is None else f"{name}-v{latest}"
    return gymnasium.registry.get(full) or _from_pettingzoo(name)


def _from_pettingzoo(name: str) -> Any:
    try:
        import pettingzoo
        from pettingzoo.env_registry.exceptions import PettingZooRegistryError
    except ImportError:  # it is an extra, and older versions have no registry
        return None
    for form in ("parallel", "aec"):
        with suppress(PettingZooRegistryError, ValueError):
            return partial(_make_pettingzoo, form, pettingzoo.spec(form, name))
    return None


def _make_pettingzoo(form: str, spec: Any, /, **arguments: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make(form, spec, **arguments)
    except FailedToImport as error:
        raise InputError(str(error)) from None


def _attribute(module: ModuleType, where: str, name: str) -> Any:
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{where}: {unknown_name('name', name, defined)}")
    return getattr(module, name)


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
    name = path.stem if _is_importable(path) else f"_sojourn_file_{path.stem}"
    # Once, so that a rule and a model from the same file share its globals, as in Python.
    version = path, path.read_bytes()
    if getattr(sys.modules.get(name), _BY_PATH, None) == version:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)[_BY_PATH] = None  # until it has run to its end
    if name != path.stem:  # a process that the env spawns could not import it
        cloudpickle.register_pickle_by_value(module)
    try:
        spec.loader.exec_module(module)
    except SystemExit as request:
        raise exit_as_error(request, f"importing {path.name}") from None
    vars(module)[_BY_PATH] = version
    return module


def is_loaded_by_path(module: ModuleType) -> bool:
    return _BY_PATH in vars(module)


def _is_importable(path: Path) -> bool:
    """By its own name. A file called random.py must shadow nothing, nor replace a user's import."""
    if (loaded := sys.modules.get(path.stem)) and not is_loaded_by_path(loaded):
        return False
    if not path.stem.isidentifier() or path.stem in sys.builtin_module_names:
        return False
    importlib.invalidate_caches()
    found = importlib.machinery.PathFinder.find_spec(path.stem)
    return bool(found and found.origin and Path(found.origin).resolve() == path)
