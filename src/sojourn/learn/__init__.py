"""The learners and their networks: the only home of torch models."""
