"""Makes noisy points on the line y = 3x + 1."""

import json
import os
import random
from pathlib import Path

random.seed(0)
for name, count in (("train", 200), ("test", 50)):
    points = [(x := random.uniform(-1, 1), 3 * x + 1 + random.gauss(0, 0.1)) for _ in range(count)]
    Path(os.environ["SANDBOX_OUTPUT"], f"{name}.json").write_text(json.dumps(points))
