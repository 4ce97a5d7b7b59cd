"""Trains a tiny model on every rank. In the first attempt, rank 2 hangs while it reads sample 5."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

CHECKPOINT = Path(os.environ["SANDBOX_OUTPUT"], "checkpoint.pt")
STEPS = 10


class Samples(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if (os.environ["SANDBOX_ATTEMPT"], os.environ["RANK"], index) == ("1", "2", 5):
            time.sleep(3600)  # as if a file server had stopped answering
        return torch.tensor([index / STEPS])


def main():
    dist.init_process_group("gloo")
    model, first = torch.nn.Linear(1, 1), 0
    if CHECKPOINT.exists():
        first, weights = torch.load(CHECKPOINT)
        model.load_state_dict(weights)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
    for step, batch in enumerate(DataLoader(Samples(), sampler=range(first, STEPS), num_workers=1), first):
        optimizer.zero_grad()
        (parallel(batch) - 2 * batch).square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 0:
            torch.save((step + 1, model.state_dict()), CHECKPOINT.with_suffix(".new"))
            CHECKPOINT.with_suffix(".new").replace(CHECKPOINT)
            print(f"step {step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
