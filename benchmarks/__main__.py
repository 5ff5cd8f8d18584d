"""Glassdesk beside its peers, as one table: `make bench`."""

import argparse
import importlib

from benchmarks.table import HEADER

PARTS = ("chats", "pages", "turn", "dashboard")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parts = parser.parse_args().only
print(HEADER)
for part in parts:
    for row in importlib.import_module(f"benchmarks.{part}").rows():
        print(row, flush=True)
