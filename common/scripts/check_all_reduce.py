"""Sums one number from every rank, and fails on any rank that gets the wrong total."""

import json
import os
import socket
import sys
import zlib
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
    # Checksums, since gathering text needs numpy, which torch does not bring along.
    hosts = torch.zeros(size, dtype=torch.int64, device=device)
    hosts[rank] = zlib.crc32(socket.gethostname().encode())
    distributed.all_reduce(hosts)
    host_count = len(set(hosts.tolist()))
    total, expected = int(number.item()), size * (size + 1) // 2
    distributed.destroy_process_group()
    print(f"rank {rank} of {size} on {socket.gethostname()}: the sum is {total}")
    if total != expected:
        sys.exit(f"the all-reduce is wrong: the sum should be {expected}")
    if rank == 0:
        metrics = {"all_reduce": total, "world_size": size, "hosts": host_count}
        Path(os.environ["SANDBOX_OUTPUT"], "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
