"""Keeps the largest weights, and rounds them to a number of bits."""

import argparse
import json
import os
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("weights", type=Path)
parser.add_argument("--bits", type=int, required=True)
parser.add_argument("--keep", type=float, required=True, help="the share of the weights to keep")
options = parser.parse_args()

weights = json.loads(options.weights.read_text())
sizes = sorted(map(abs, weights), reverse=True)
smallest, step = sizes[round(len(sizes) * options.keep) - 1], sizes[0] / (2 ** (options.bits - 1) - 1)
compressed = [round(weight / step) * step if abs(weight) >= smallest else 0 for weight in weights]
Path(os.environ["SANDBOX_OUTPUT"], "weights.json").write_text(json.dumps(compressed))
