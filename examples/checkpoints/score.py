"""Asks the served checkpoint for every sum of two digits."""

import json
import math
import os
from pathlib import Path
from urllib.request import urlopen

url, right, loss = os.environ["SANDBOX_SERVICE_MODEL_URL"], 0, 0.0
for a in range(10):
    for b in range(10):
        with urlopen(f"{url}/{a}/{b}") as reply:
            chances = json.load(reply)
        right += chances[a + b] == max(chances)
        loss -= math.log(chances[a + b])
metrics = {"accuracy": right / 100, "loss": loss / 100}
Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps(metrics))
