"""The lab: watching and steering a run from the terminal."""
