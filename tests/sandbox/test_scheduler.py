"""The scheduler on random graphs, against the meaning of Slurm's afterok and afterany."""

import random
import threading
import time

import pytest

from launcher.agent.scheduler import Pool, Queued, Scheduler


class Recorder(Pool):
    def __init__(self, failing):
        self.failing, self.events, self.lock = failing, [], threading.Lock()

    def is_open(self):
        return True

    def reserve(self, task):
        def run(shard):
            self.events.append((+1, task))
            time.sleep(0.001)
            self.events.append((-1, task))
            return (task, shard) not in self.failing

        return run


def most_at_once(events):
    running = [0]
    for change, _ in events:
        running.append(running[-1] + change)
    return max(running)


@pytest.mark.parametrize("seed", range(30))
def test_order_skips_and_limits_hold(seed):
    dice, tasks = random.Random(seed), []
    for number in range(8):
        parents = dice.sample([each.name for each in tasks], min(number, dice.randint(0, 3)))
        cut = dice.randint(0, len(parents))
        shards = tuple(range(dice.randint(1, 9)))
        tasks.append(
            Queued(f"t{number}", shards, tuple(parents[:cut]), tuple(parents[cut:]), dice.randint(1, 9))
        )
    pool = Recorder({(each.name, 0) for each in tasks if dice.random() < 0.3})
    Scheduler(dice.sample(tasks, len(tasks)), pool, 4).run()
    succeeded = set()
    for task in tasks:
        own = [event for event in pool.events if event[1] == task.name]
        should_run = succeeded >= set(task.after_success)
        assert len(own) == 2 * len(task.shards) * should_run
        assert most_at_once(own) <= task.throttle
        later = {name for _, name in pool.events[pool.events.index(own[0]) :]} if own else set()
        assert not later & {*task.after_success, *task.after_end}
        if should_run and (task.name, 0) not in pool.failing:
            succeeded.add(task.name)
    assert most_at_once(pool.events) <= 4
