import ast
import inspect
import re
from pathlib import Path

import pytest

import sojourn
from sojourn.core.flags import with_keywords
from sojourn.offline.logs.options import LogOptions
from sojourn.training.options import OPTIONS

SOURCE = Path(sojourn.__file__).parent


def test_a_caller_in_python_is_told_the_keyword_and_the_command_only_its_flag(cli):
    with pytest.raises(sojourn.SojournError, match=r"give --out \(in Python: out=\)$"):
        sojourn.train("sojourn/Workshop-v0", resume=True)
    assert cli("train", "sojourn/Workshop-v0", "--resume").error.endswith("give --out")


def test_a_users_own_text_is_taken_for_no_flag():
    message = "the column '--x' has a--b, and 1 -- 2"
    assert with_keywords(message) == message


def test_every_keyword_that_a_message_can_name_exists():
    functions = sojourn.fit, sojourn.compare, sojourn.evaluate, sojourn.check, sojourn.Run.recommend
    known = {*OPTIONS, *LogOptions.__annotations__}
    known |= {name for each in functions for name in inspect.signature(each).parameters}
    files = (path for path in SOURCE.rglob("*.py") if "cli" not in path.parts)
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant)]
    hints = (with_keywords(text).removeprefix(text) for text in texts if isinstance(text, str))
    named = {name for hint in hints for name in re.findall(r"(\w+)=", hint)}
    assert "half_life" in named
    assert named - known == set()
