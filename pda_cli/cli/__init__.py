"""The commands: each parses, calls and prints. Importing them loads no torch."""
