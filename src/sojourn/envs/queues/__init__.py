"""Multiclass queueing networks, and their textbook rules. docs/problems.md describes them."""

from sojourn.envs.queues.rules import c_mu, last_buffer_first, longest_queue, threshold_rule

__all__ = ["c_mu", "last_buffer_first", "longest_queue", "threshold_rule"]
