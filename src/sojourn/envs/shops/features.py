"""The columns of both shops' candidates. The first five are alike, so that rules serve both."""

SHARED = ["time", "work_left", "operations_left", "waited", "next_queue"]
TIME, WORK_LEFT, OPERATIONS_LEFT, WAITED, NEXT_QUEUE = range(len(SHARED))

DYNAMIC = [*SHARED, "due_in"]
DUE_IN = DYNAMIC.index("due_in")

STATIC = [
    *SHARED,
    "delay",
    "next_wait",
    "slack",
    "load_ahead",
    "job_bound",
    "machine_bound",
    "soft_bound",
    "mean_finish",
]
DELAY, NEXT_WAIT, SLACK, LOAD_AHEAD, BOUNDS = range(len(SHARED), len(SHARED) + 5)
