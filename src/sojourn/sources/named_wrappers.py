"""Wrappers as a user names them, and as a run file keeps them without ever causing an import."""

import ast
import inspect
import re
from dataclasses import dataclass
from typing import Any

import gymnasium

from sojourn.core.errors import InputError, unknown_name
from sojourn.envs.action_hold import ActionHold
from sojourn.envs.decision_requester import DecisionRequester
from sojourn.envs.horizon import Horizon
from sojourn.sources.loading import load_object

# These are loaded already and only compute, so a file may name them. None records or renders.
_GYMNASIUMS = {
    name: wrapper
    for name, wrapper in vars(gymnasium.wrappers).items()
    if isinstance(wrapper, type) and not wrapper.__module__.endswith("rendering")
}
KNOWN = _GYMNASIUMS | {kind.__name__: kind for kind in (ActionHold, DecisionRequester, Horizon)}
_OWN_PACKAGE = re.compile(r"(gymnasium\.wrappers|sojourn)[:.]")


@dataclass(frozen=True)
class NamedWrapper:
    """`text` is NAME, FILE.py:NAME or MODULE:NAME, with literal arguments in brackets or none."""

    text: str
    function: Any = None  # if the user passed the thing itself
    is_from_file: bool = False

    @classmethod
    def of(cls, wrapper: Any) -> "NamedWrapper":
        if isinstance(wrapper, NamedWrapper | str):
            return cls(wrapper.strip()) if isinstance(wrapper, str) else wrapper
        if not callable(wrapper):
            raise InputError(f"each of wrappers must be a name or a function, not {wrapper!r}")
        name = getattr(wrapper, "__name__", type(wrapper).__name__)
        return cls(name if KNOWN.get(name) is wrapper else f"<{name.strip('<>')}>", wrapper)

    def __call__(self, env: Any) -> Any:
        if self.function is not None:
            return self.function(env)
        parts = re.fullmatch(r"(.*?\w)(\((?!.*\.py:).*\))?", self.text, re.DOTALL)
        name, brackets = parts.groups() if parts else (self.text, None)
        function = self._find(name)
        positional, keywords = self._arguments(brackets or "()")
        try:
            inspect.signature(function).bind(env, *positional, **keywords)
        except TypeError as error:
            raise InputError(
                f"cannot apply the wrapper {self.text}: {error}; write arguments as {name}(key=1)"
            ) from None
        return function(env, *positional, **keywords)

    def _find(self, name: str) -> Any:
        if (short := _OWN_PACKAGE.sub("", name, count=1)) in KNOWN:
            return KNOWN[short]
        if self.is_from_file:
            raise InputError(
                f"the run was made with the wrapper {self.text}, and Sojourn runs no code that a "
                "file names: give all its wrappers again, with --wrapper or wrappers="
            )
        if ":" not in name and "." not in name:
            raise unknown_name("wrapper", name, KNOWN)
        return load_object(name if ":" in name else ":".join(name.rsplit(".", 1)))

    def _arguments(self, brackets: str) -> tuple[list[Any], dict[str, Any]]:
        try:
            call: Any = ast.parse(f"f{brackets}", mode="eval").body
            keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
            return list(map(ast.literal_eval, call.args)), keywords
        except (AttributeError, SyntaxError, ValueError):
            raise InputError(
                f"the arguments of the wrapper {self.text} must be plain values"
            ) from None
