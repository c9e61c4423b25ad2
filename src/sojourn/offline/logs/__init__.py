"""From a table or an OAR frame to decisions, and back."""
