"""A file per method, over shared losses. `registry` names them without loading torch."""
