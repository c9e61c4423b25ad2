"""Where decisions come from: a source for each kind of simulator, and the one collector."""
