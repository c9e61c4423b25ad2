"""Playing policies on seeded scenarios, and the one criterion that they are judged by."""
