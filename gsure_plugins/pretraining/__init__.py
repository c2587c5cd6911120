"""Train the default method's start on scenes that a program draws, under random degradations."""
