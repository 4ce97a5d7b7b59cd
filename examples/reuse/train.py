"""Fits the line by gradient descent."""

import argparse
import json
import os
from pathlib import Path

from model import predict

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
rate = parser.parse_args().lr
weights = [0.0, 0.0]
for x, y in json.loads(Path(os.environ["SANDBOX_SCRATCH"], "prepare/train.json").read_text()):
    error = predict(weights, x) - y
    weights = [weights[0] - rate * error * x, weights[1] - rate * error]
Path(os.environ["SANDBOX_OUTPUT"], "checkpoint.json").write_text(json.dumps(weights))
print(f"trained: y = {weights[0]:.2f}x + {weights[1]:.2f}")
