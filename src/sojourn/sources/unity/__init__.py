"""Unity ML-Agents as a source."""
