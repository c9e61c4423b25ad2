"""Plain functions that run one replication of any simulator, and ask as they go."""
