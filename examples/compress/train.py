"""Trains the model by logistic regression."""

import json
import math
import os
from pathlib import Path

from model import FEATURES, dot, examples

weights = [0.0] * FEATURES
for features, label in examples(5000, seed=1):
    error = label - 1 / (1 + math.exp(-dot(weights, features)))
    weights = [weight + 0.02 * error * features[index] for index, weight in enumerate(weights)]
Path(os.environ["SANDBOX_OUTPUT"], "weights.json").write_text(json.dumps(weights))
