"""A prior in service: its errors on later rows, the alarm, and the gate before an update."""
