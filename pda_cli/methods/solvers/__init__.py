"""Numerical routines that methods call. Nothing here is a method."""
