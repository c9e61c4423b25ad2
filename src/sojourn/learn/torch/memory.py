"""Gradient steps for a policy with memory, back through a run of its decisions."""

import numpy as np
import torch
from torch import Tensor

from sojourn.core.nested import Nested
from sojourn.learn.torch.autograd import ByAutograd
from sojourn.policy.recurrent import LONGEST_RUN, UNITS, RecurrentActorCritic, keep_and_write


class ThroughTime(ByAutograd):
    network: RecurrentActorCritic

    def features(self, seen: Nested) -> Tensor:
        """A row that follows on from the one before it gets its units from there."""
        last_step = map(self.tensor, self.network.last_step(seen))
        inputs = torch.cat([super().features(seen["obs"]), *last_step], dim=1)
        follows = self.tensor(np.diff(seen["place"], prepend=seen["place"][0]) == 1)[:, None]
        gates = self.run(self.network.gates, inputs).roll(1, 0)
        keep, write = keep_and_write(gates, torch)
        start = self.tensor(seen["memory"][:, -UNITS:])
        units = linear_scan(keep * follows, write.where(follows, start), LONGEST_RUN)
        return torch.cat([inputs, units], dim=1)


def linear_scan(keep: Tensor, add: Tensor, longest: int) -> Tensor:
    """x[i] = keep[i] * x[i - 1] + add[i], where `keep` is 0 in the first of any `longest` rows.

    Each pass doubles the number of rows that are summed (Hillis and Steele, 1986).
    """
    for reach in (2**i for i in range((longest - 1).bit_length())):
        add, keep = add + keep * add.roll(reach, 0), keep * keep.roll(reach, 0)
    return add
