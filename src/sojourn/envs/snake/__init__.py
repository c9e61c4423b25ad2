"""Snake, as one game and as many at once. docs/snake.md has the rules."""
