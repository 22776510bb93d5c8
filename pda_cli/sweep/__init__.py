"""Grids of runs, and where they execute."""
