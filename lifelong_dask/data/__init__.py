"""Raw tables, the panel that they form in time, their encoding, and the target's families."""
