"""Runs the named benchmarks. Each prints its figures beside their targets."""

import argparse
import os
import sys
from unittest.mock import patch

from bench import (
    applications,
    diagnosis,
    first_answer,
    green_changes,
    guard,
    heavy,
    integrity,
    large_change,
    mutation,
    overhead,
    red_answers,
    review_layouts,
    review_releases,
    review_time,
    scale,
    simulate,
    startup,
    verify,
    wallet,
)
from bench.measure import describe_machine
from devtools import toolchain

BENCHMARKS = {
    "applications": applications,
    "startup": startup,
    "overhead": overhead,
    "scale": scale,
    "verify": verify,
    "integrity": integrity,
    "heavy": heavy,
    "first-answer": first_answer,
    "diagnosis": diagnosis,
    "red-answers": red_answers,
    "mutation": mutation,
    "large-change": large_change,
    "green-changes": green_changes,
    "review-layouts": review_layouts,
    "review-releases": review_releases,
    "review-time": review_time,
    "simulate": simulate,
    "guard": guard,
    "wallet": wallet,
}


def main() -> int:
    listing = "".join(f"\n  {name:16} {each.__doc__}" for name, each in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "./dev bench", epilog=f"names:{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    os.environ["FOUNDRY_SOLC"] = toolchain.solc()
    print(describe_machine())
    met = True
    for name in names:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with patch.dict(os.environ):  # each may set variables of its own
            for figure in BENCHMARKS[name].measure():
                print(figure, flush=True)
                met &= figure.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
