"""Networks as plain arrays, and the `Policy` that a user calls. Nothing here needs torch."""
