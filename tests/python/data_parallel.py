"""Trains for a few steps and saves the weights: alone in eager, or under torchrun with Frit."""

import os
import sys

import torch
from torch import distributed, nn

torch.manual_seed(0)
model = runner = nn.Sequential(
    nn.Linear(16, 600), nn.GELU(), nn.Linear(600, 600), nn.Linear(600, 4)
)
batches = torch.randn(4, 8, 16)
if "RANK" in os.environ:
    distributed.init_process_group("gloo")
    batches = batches.chunk(distributed.get_world_size(), 1)[distributed.get_rank()]
    # Small buckets make Dynamo split the graph between them.
    shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    runner = torch.compile(shared, backend="frit", options={"strict": True})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for batch in batches:
    optimizer.zero_grad()
    runner(batch).square().mean().backward()
    optimizer.step()
torch.save(model.state_dict(), f"{sys.argv[1]}/{os.environ.get('RANK', 'alone')}.pt")
if "RANK" in os.environ:
    distributed.destroy_process_group()
