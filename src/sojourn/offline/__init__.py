"""Learning from a log of past decisions: reading it, `fit`, and `recommend`."""
