"""Data sets, folders, list files, splits and pixels. No torch."""
