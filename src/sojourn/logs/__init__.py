"""From a log of past decisions to a run, a policy and its recommendations."""
