"""Messages name the command's flags. Callers in Python are told the keywords as well."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_FLAG = re.compile(r"(?<![\w'\"-])--([a-z]+(?:-[a-z]+)*)")
_OTHER_NAMES = {
    "env_arg": "env_args",
    "wrapper": "wrappers",
    "month_first": "day_first",
    "oldest_first": "newest_first",
}
_WITHOUT_KEYWORD = {"env", "keys", "set", "x", "y"}

_commands: list[None] = []  # those that are running


@contextmanager
def speaking_in_flags() -> Iterator[None]:
    _commands.append(None)
    try:
        yield
    finally:
        _commands.pop()


def with_keywords(message: str) -> str:
    if _commands or "pip install" in message:
        return message
    names = (flag.replace("-", "_") for flag in _FLAG.findall(message))
    keywords = [
        f"{_OTHER_NAMES.get(name, name)}=" for name in names if name not in _WITHOUT_KEYWORD
    ]
    unsaid = [keyword for keyword in dict.fromkeys(keywords) if keyword not in message]
    return f"{message} (in Python: {', '.join(unsaid)})" if unsaid else message
