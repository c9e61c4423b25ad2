"""The HTML reports of `compare` and `explain`."""
