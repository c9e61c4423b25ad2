"""The only place that wires sources, learners and the run file together."""
