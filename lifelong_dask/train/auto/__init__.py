"""`auto`: which members it tries, how it weighs them, and which seasons it finds."""
