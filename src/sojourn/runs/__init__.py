"""A run file as a user meets it: its data, its policy and its learning curve."""
