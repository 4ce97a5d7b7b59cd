"""Names the checkpoint with the lowest loss."""

import json
import os
from pathlib import Path

losses = {
    (shard / ".item").read_text(): json.loads((shard / "metrics.json").read_text())["loss"]
    for shard in Path(os.environ["SANDBOX_SCRATCH"], "score").iterdir()
}
best = min(losses, key=losses.get)
print(f"{best} is the best of {len(losses)}")
Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps({"best": best}))
