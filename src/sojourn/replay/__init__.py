"""Replay of past decisions."""
