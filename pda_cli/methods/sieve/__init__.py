"""Sieve, this project's method. docs/sieve.md gives the reasoning.

`evidence` measures the two domains, `fit` labels the target, `doubt` says how far to trust each label, and `head`
keeps what is needed to label new images.
"""

from pda_cli.methods.sieve.method import Sieve, SieveSettings

__all__ = ["Sieve", "SieveSettings"]
