"""What the user's code keeps from one call to the next: in globals, closures, classes and objects.

A rule that counts its calls, or a model with a list at the top of its module, carries that from
one scenario into another. This finds all such places, tells whether any has changed, and can put
each back as it was, in place, so that whatever refers to it still does.
"""

import copy
import io
import pickle
import random
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from operator import is_
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.core.nested import Array
from sojourn.sources.pickling import global_generators

Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random

# A SystemRandom has no state, and a file none that could be put back.
_ATOMS = int, float, str, bytes, type(None), np.generic, io.IOBase, random.SystemRandom
_METHODS = MethodType, BuiltinMethodType, classmethod, staticmethod
_LARGEST_ARRAY = 1 << 20  # bytes; a larger one is taken for data
_IMMUTABLE_TYPE = 1 << 8  # of the flags of a class
_ITEMS_FOLLOWED = 1000  # of each container


class _Place(NamedTuple):
    """Something that can change. Its contents are a list of objects, or bytes."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


class UserState:
    """All that `roots` lead to, as it is now. Libraries' objects are not looked into."""

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        self._places: dict[object, _Place] = {}
        self._initial: list[Any] = []
        self._generators: dict[int, Generator] = {}
        self._iterators: dict[int, tuple[Any, Any]] = {}  # each with a copy, or None if it has none
        self._has_changed = False
        self.add(roots)

    def add(self, roots: Iterable[Any]) -> None:
        """A place that is known already keeps the contents that it had at first."""
        self._find_places(list(roots))
        new = islice(self._places.values(), len(self._initial), None)
        self._initial += [place.read() for place in new]

    def overlaps(self, other: "UserState") -> bool:
        """In anything but functions and classes."""
        common = (self._places[key].read() for key in self._places.keys() & other._places.keys())  # noqa: SLF001
        return not all(len(each) == 1 and callable(each[0]) for each in common)

    def has_changed(self) -> bool:
        """At any time that this was asked. An iterator does not show, so it may have."""
        self._has_changed = (
            self._has_changed
            or bool(self._iterators)
            or not all(map(_is_same, self._read(), self._initial))
        )
        return self._has_changed

    def restore(self) -> None:
        self._write(self._initial)

    @contextmanager
    def as_at_first(self, seed: int) -> Iterator[None]:
        """Inside the block all is as it was, but that generators start from `seed`."""
        before = self._read()
        fresh = {
            key: _copy_of(each) for key, (_, each) in self._iterators.items() if each is not None
        }
        self._write([_with_replacements(contents, fresh) for contents in self._initial])
        for generator in self._generators.values():
            _reseed(generator, seed)
        try:
            yield
        finally:
            self._write(before)

    def _read(self) -> list[Any]:
        return [place.read() for place in self._places.values()]

    def _write(self, contents: list[Any]) -> None:
        for place, wanted in zip(self._places.values(), contents, strict=True):
            if not _is_same(place.read(), wanted):
                place.write(wanted)

    def _find_places(self, roots: list[Any]) -> None:
        seen: dict[int, Any] = {}  # it holds them, so that no id comes twice
        waiting, root_ids = deque(roots), set(map(id, roots))
        while waiting:
            if isinstance(value := waiting.popleft(), _ATOMS) or id(value) in seen:
                continue
            seen[id(value)] = value
            waiting += _parts_of(value)
            for key, place in self._places_in(value, is_root=id(value) in root_ids):
                contents = self._places.setdefault(key, place).read()
                waiting += islice(contents, _ITEMS_FOLLOWED) if type(contents) is list else ()

    def _places_in(self, value: Any, *, is_root: bool) -> Iterator[tuple[object, _Place]]:
        if isinstance(value, Generator):
            if value not in global_generators():
                self._generators[id(value)] = value
                yield id(value), _generator_place(value)
        elif isinstance(value, FunctionType):
            yield from _places_of_function(value) if is_root or _is_users(value.__module__) else ()
        elif isinstance(value, type):
            for name in vars(value) if _is_users_class(value) else ():
                if not name.startswith(("__", "_abc_")) or callable(vars(value)[name]):
                    yield (id(value), name), _attribute_place(value, name, vars(value))
        elif place := _container_place(value):
            yield id(value), place
        elif not isinstance(value, ModuleType):
            if is_root or isinstance(value, SimpleNamespace) or _is_users_class(type(value)):
                yield from _places_of_object(value)
            elif isinstance(value, Iterator) and id(value) not in self._iterators:
                self._iterators[id(value)] = value, _copy_of(value)


def _parts_of(value: Any) -> Iterable[Any]:
    """What it refers to for good."""
    if isinstance(value, tuple | frozenset):
        return [*islice(value, _ITEMS_FOLLOWED)]
    if isinstance(value, partial):
        return value.func, value.args, *value.keywords.values()
    if isinstance(value, FunctionType):
        is_users = _is_users(value.__module__)
        own = (value.__defaults__, value.__kwdefaults__, vars(value)) if is_users else ()
        return *own, vars(value).get("__wrapped__")
    if isinstance(value, type):
        return value.__bases__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, _METHODS):
        return getattr(value, "__self__", None), getattr(value, "__func__", None)
    return [type(value)]


def _places_of_function(function: FunctionType) -> Iterator[tuple[object, _Place]]:
    """Its closure, the globals that it names, and what it names in the user's other modules."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            cell.cell_contents  # noqa: B018
            yield id(cell), _attribute_place(cell, "cell_contents")
    names, namespaces = list(_names_in(function.__code__)), [function.__globals__]
    for namespace in namespaces:
        for name in dict.fromkeys(name for name in names if name in namespace):
            if not isinstance(found := namespace[name], ModuleType):
                yield (id(namespace), name), _item_place(namespace, name)
            elif _is_users(found.__name__) and not any(vars(found) is n for n in namespaces):
                namespaces.append(vars(found))


def _places_of_object(value: Any) -> Iterator[tuple[object, _Place]]:
    if isinstance(own := getattr(value, "__dict__", None), dict):
        yield id(own), _dict_place(own)
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(value, name):
                yield (id(value), name), _attribute_place(value, name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _is_users_class(kind: type) -> bool:
    """Compiled classes may name a module that does not exist, as Cython's own do."""
    return _is_users(kind.__module__) and not kind.__flags__ & _IMMUTABLE_TYPE


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or package == "sojourn" or package in sys.stdlib_module_names)


def _item_place(namespace: dict[str, Any], name: str) -> _Place:
    return _Place(lambda: [namespace.get(name)], lambda new: namespace.update({name: new[0]}))


def _attribute_place(owner: Any, name: str, table: Any = None) -> _Place:
    """A class is read from its `table`, which gives a method as it was written."""
    read = partial(getattr, owner, name, None) if table is None else partial(table.get, name)
    return _Place(lambda: [read()], lambda new: setattr(owner, name, new[0]))


def _dict_place(table: dict[Any, Any]) -> _Place:
    def write(items: list[Any]) -> None:
        table.clear()
        for key, value in zip(items[::2], items[1::2], strict=True):
            table[key] = value

    return _Place(lambda: list(chain.from_iterable(table.items())), write)


def _container_place(value: Any) -> _Place | None:
    if isinstance(value, dict):
        return _dict_place(value)
    if isinstance(value, list | deque | set):
        refill = value.update if isinstance(value, set) else value.extend
        return _Place(partial(list, value), lambda items: [value.clear(), refill(items)])
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_ARRAY:
        if value.dtype.hasobject or not value.flags.writeable:
            return None
        return _Place(value.tobytes, partial(_fill, value))
    return None


def _fill(array: Array, saved: bytes) -> None:
    array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)


def _generator_place(generator: Generator) -> _Place:
    read, write = _state_of(generator)
    return _Place(lambda: pickle.dumps(read()), lambda saved: write(pickle.loads(saved)))


def _state_of(generator: Generator) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return partial(getattr, bits, "state"), partial(setattr, bits, "state")
    if isinstance(generator, np.random.RandomState):
        return generator.get_state, generator.set_state
    return generator.getstate, generator.setstate


def _reseed(generator: Generator, seed: int) -> None:
    """From `seed` and its own state, so that several generators stay apart."""
    own = generator.random()
    entropy = [seed, int(own * 2**53)]
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(entropy).state
    else:
        generator.seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _copy_of(iterator: Any) -> Any:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return copy.deepcopy(iterator)
    return None


def _with_replacements(contents: Any, by_id: dict[int, Any]) -> Any:
    if not by_id or type(contents) is bytes:
        return contents
    return [by_id.get(id(item), item) for item in contents]


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is bytes:
        return bool(one == other)
    return len(one) == len(other) and all(map(is_, one, other))
