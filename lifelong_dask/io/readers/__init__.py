"""Users' files and data frames as typed columns."""
