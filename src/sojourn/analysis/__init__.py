"""What users ask about a policy or an env: compare, evaluate, tune, explain and check."""
