"""What Sojourn knows about observation and action spaces, and about masks."""
