"""The lab's terminal client."""
