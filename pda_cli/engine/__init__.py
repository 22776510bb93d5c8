"""The one training loop, and all that feeds it."""
