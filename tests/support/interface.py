"""The modules whose names are public."""

MODULES = [
    "sojourn",
    "sojourn.oar",
    "sojourn.steps",
    "sojourn.sources.simpy",
    "sojourn.interop.sb3",
]
