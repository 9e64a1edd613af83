"""Sizes beyond which we refuse at once, where going on would exhaust memory or time."""

MAX_FEATURES = 1_000
MAX_CATEGORIES = 500
MAX_TASK_ROWS = 5_000_000
# Newton's method for PL-L and every step of ELLA factorise a square matrix of this side.
MAX_BASIS_ENTRIES = 4_000


MAX_CLASSES = 100
# How many rows ahead are scored, if the user has not said.
DEFAULT_HORIZON = 12
MAX_HORIZON = 100_000
# On a page.
MOST_SHOWN_TASKS = 10_000
# With more encoded columns, the tasks' square matrices outweigh their rows, and fits spare memory before time.
WIDE = 150
