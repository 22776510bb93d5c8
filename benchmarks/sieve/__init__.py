"""The tasks that Sieve is developed on, with one command to refit its constants and one to score them."""
