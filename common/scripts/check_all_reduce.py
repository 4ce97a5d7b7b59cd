"""Sums one number from every rank, and fails on any rank that gets the wrong total."""

import json
import os
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as distributed


def main() -> None:
    if sys.argv[1:]:
        sys.exit("the all-reduce check takes no args; name your own script in config.script")
    backend = os.environ["DISTRIBUTED_BACKEND"]
    device = torch.device("cpu")
    if backend == "nccl":
        # Some sites show each rank only its own GPU.
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
        torch.cuda.set_device(device)
    distributed.init_process_group(backend)
    rank, size = distributed.get_rank(), distributed.get_world_size()
    number = torch.tensor([rank + 1], device=device)
    distributed.all_reduce(number)
    hosts = [""] * size
    distributed.all_gather_object(hosts, socket.gethostname())
    distributed.destroy_process_group()
    total, expected = int(number.item()), size * (size + 1) // 2
    print(f"rank {rank} of {size} on {hosts[rank]}: the sum is {total}")
    if total != expected:
        sys.exit(f"the all-reduce is wrong: the sum should be {expected}")
    if rank == 0:
        metrics = {"all_reduce": total, "world_size": size, "hosts": len(set(hosts))}
        Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
