"""One module a command: its work, its typed result and its view."""
