"""A benchmark that needs no simulator: move a point to a goal within 20 steps."""

import os
import random

import numpy as np
from vla_eval.benchmarks.base import StepBenchmark, StepResult

DISTANCES = {"near": 0.5, "far": 3.0}


class Reach(StepBenchmark):
    def get_tasks(self):
        return [{"name": name} for name in DISTANCES]

    def reset(self, task):
        episode = f"{task['name']}-{task['episode_idx']}"
        if episode == os.environ.get("QUIT_AT"):
            os._exit(0)  # the worst case: this shard's work is not done, and it says that all is well
        chance = random.Random(episode)
        angle, distance = chance.uniform(0, 2 * np.pi), chance.uniform(0.3, 1) * DISTANCES[task["name"]]
        self.offset = distance * np.array([np.cos(angle), np.sin(angle)])
        return self.offset

    def step(self, action):
        self.offset = self.offset - np.clip(action["actions"], -0.1, 0.1)
        arrived = bool(np.linalg.norm(self.offset) < 0.05)
        return StepResult(obs=self.offset, reward=float(arrived), done=arrived, info={})

    def make_obs(self, raw_obs, task):
        return {"state": raw_obs.astype(np.float32), "task_description": "reach the goal"}

    def get_step_result(self, step_result):
        return {"success": step_result.done}

    def get_metadata(self):
        return {"max_steps": 20}
