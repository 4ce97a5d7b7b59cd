"""Measures the accuracy of the weights in the file that it is given."""

import json
import os
import sys
from pathlib import Path

from model import dot, examples

weights = json.loads(Path(sys.argv[1]).read_text())
accuracy = sum((dot(weights, features) > 0) == label for features, label in examples(2000, seed=2)) / 2000
print(f"accuracy {accuracy}")
Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps({"eval": {"accuracy": accuracy}}))
