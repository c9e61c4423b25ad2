"""The statistics of `fit`, on plain arrays."""
