"""The parts that the learners' networks are made of."""
