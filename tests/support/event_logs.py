"""A small event log."""

import pandas as pd

CASES = pd.DataFrame(
    [
        ("a", 0, "open", None, None, 50, "car"),
        ("b", 0, "open", None, None, None, None),
        ("a", 1, "remind", None, 2, None, None),
        ("a", 3, "payment", 8, None, 42, None),
        ("b", 2, "payment", 16, None, 30, "van"),
        ("a", 4, "sue", None, 1, None, None),
        ("a", 6, "payment", 32, None, 10, None),
    ],
    columns=["who", "when", "what", "pay", "fee", "owed", "kind"],
)

CHOICES = {"cost": "fee", "choices": "open,Remind,sue", "all_ended": True}
