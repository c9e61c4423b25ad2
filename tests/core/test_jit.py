"""Kernels come from the cache for just as long as nothing that goes into them has changed."""

import importlib
import sys

import pytest

from sojourn.core.fingerprint import fingerprint
from sojourn.core.jit import compiled_as, without_compiling

KERNEL = """
from sojourn.core.jit import kernel
from store_front import prices
from store_front.prices import FEE, TABLE, doubled, flipped, taxed

@kernel
def total(x):
    return doubled(x) + taxed(x) + flipped(x) + FEE + TABLE[0] + prices.DISCOUNT
"""
PRICES = """
import numpy as np
from llvmlite import ir
from sojourn.core.jit import helper, intrinsic, kernel

FEE, DISCOUNT, RATE, TABLE = 10, 20, 30, np.array([40])
ZERO = ir.IntType(64)(0)

@helper
def doubled(x, extra=50):
    return 2 * x + extra

@kernel
def taxed(x):
    return x * RATE

@intrinsic("index", "index")
def flipped(builder, x):
    return builder.sub(ZERO, x)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it, after only its prices were written."""
    (folder := tmp_path / "store_front").mkdir()
    (folder / "till.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("store_front", "store_front.prices", "store_front.till"):
            sys.modules.pop(name, None)

    def install(prices):
        (folder / "prices.py").write_text(prices)
        forget()
        return importlib.import_module("store_front.till").total

    yield install
    forget()


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("2 * x", "3 * x", 1),  # a helper
        ("extra=50", "extra=52", 2),
        ("x * RATE", "x + RATE", 1),  # another kernel
        ("builder.sub", "builder.add", 2),
        ("(64)(0)", "(64)(7)", 7),
        ("10,", "13,", 3),  # a constant by its name
        ("20,", "24,", 4),  # through its module
        ("30,", "35,", 5),  # of another kernel
        ("[40]", "[46]", 6),
    ],
)
def test_a_change_in_another_file_gives_the_new_result(install, old, new, change):
    assert install(PRICES)(1) == 151
    assert install(PRICES.replace(old, new))(1) == 151 + change


def test_a_kernel_that_has_not_changed_comes_from_the_cache(install):
    install(PRICES)(1)
    again = install("# The same prices.\n" + PRICES)
    assert again(1) == 151
    assert again.compiled.stats.cache_hits


def test_compiling_leaves_a_kernels_fingerprint_as_it_was(install):
    """Or else the order in which kernels are first called would decide what the cache has."""
    before = fingerprint((total := install(PRICES)).function, b"")
    total(1)
    assert fingerprint(total.function, b"") == before


def test_numpy_stands_in_for_a_kernel_only_without_compiling():
    route = compiled_as(lambda: "kernel")(lambda: "numpy")
    assert (route(), without_compiling(route)(), route()) == ("kernel", "numpy", "kernel")
