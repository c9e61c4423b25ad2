"""Side-by-side measurements. docs/performance.md has the method and the current figures."""

import os

# Times are those of one process, so no spare cores are called in. Only `cores` lifts this.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
