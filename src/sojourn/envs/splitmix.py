"""Random numbers for kernels, by SplitMix64 (Steele et al., 2014), whose state is one integer."""

import numpy as np

from sojourn.core.jit import helper
from sojourn.core.nested import Array


@helper
def uniform(streams: Array, row: int) -> float:
    """The next number of the stream in `row`, from 0 up to but not including 1."""
    streams[row] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[row]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) * 2.0**-53
