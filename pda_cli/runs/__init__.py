"""The run folder, scoring and checkpoint selection. No torch."""
