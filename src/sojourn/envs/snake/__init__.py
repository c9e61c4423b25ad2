"""Snake, as one game and as many at once. docs/problems.md has the rules."""
