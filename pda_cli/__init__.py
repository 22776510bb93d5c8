"""Partial domain adaptation. The Python interface is in `pda_cli.api`."""

__version__ = "0.2.0"
