"""Learning from a log of past decisions."""
