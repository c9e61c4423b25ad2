"""Job shops, their dispatching rules and their schedules. docs/problems.md describes them."""

from sojourn.envs.shops.rules import (
    apparent_tardiness_cost,
    earliest_due_date,
    first_come_first_served,
    most_operations_left,
    most_work_left,
    shortest_time,
)
from sojourn.envs.shops.schedules import Schedule, schedule

__all__ = [
    "Schedule",
    "apparent_tardiness_cost",
    "earliest_due_date",
    "first_come_first_served",
    "most_operations_left",
    "most_work_left",
    "schedule",
    "shortest_time",
]
