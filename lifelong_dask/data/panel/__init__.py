"""What a table of series means: its frequency, seasonal periods and holidays."""
