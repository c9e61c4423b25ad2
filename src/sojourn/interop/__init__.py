"""Other libraries and their files."""
