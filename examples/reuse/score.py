"""Measures the checkpoint's error on the test points."""

import json
import os
from pathlib import Path

from model import predict

scratch = Path(os.environ["SANDBOX_SCRATCH"])
weights = json.loads((scratch / "train/checkpoint.json").read_text())
points = json.loads((scratch / "prepare/test.json").read_text())
error = sum(abs(predict(weights, x) - y) for x, y in points) / len(points)
Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps({"mean_error": error}))
