"""Carrying out a plan: the one loop, and what it writes."""
