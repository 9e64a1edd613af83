"""Series as contexts: their latest periods on the calendar's grid, which `pretrained` and `gp` forecast from."""
