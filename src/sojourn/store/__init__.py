"""The run file: the only home of SQL. docs/run-file.md describes the format."""
