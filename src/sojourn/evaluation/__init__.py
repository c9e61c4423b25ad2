"""Judging policies, and checking environments."""
