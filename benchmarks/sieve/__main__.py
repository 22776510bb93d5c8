"""Refit Sieve's constants, or score them. Needs `pda download` of office31, pacs and grocery."""

import argparse

from benchmarks.sieve import fit, score

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fit", "score"])
    {"fit": fit.main, "score": score.main}[parser.parse_args().command]()
