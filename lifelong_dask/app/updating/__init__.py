"""The steps of `update` that consult the published prior."""
