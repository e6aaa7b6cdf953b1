"""Rerun the papers' experiments. Real tables come from the folder that ELMFAST_DATA names."""

import argparse
import sys
from importlib import import_module

import elmfast
from bench.harness import MissingTable, format_time, timed

PAPERS = ("mcc_mkelm", "autoencoder", "fuzzy")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.papers", description=__doc__)
    parser.add_argument("paper", nargs="?", choices=PAPERS, help="default: all of them")
    chosen = parser.parse_args().paper
    elmfast.show_config()
    incomplete = False
    for paper in [chosen] if chosen else PAPERS:
        print(f"\n# {paper}\n", flush=True)
        try:
            print(f"\n{paper} took {format_time(timed(import_module(f'bench.papers.{paper}').main)[0])}.")
        except MissingTable as error:
            print(f"{paper} is incomplete: it {error}.")
            incomplete = True
    return int(incomplete)


if __name__ == "__main__":
    sys.exit(main())
