"""Usage: rank.py CONTENDER ROWS TOKENS STEPS. One rank of the GPT under torchrun, on one thread."""

import sys
import time

import torch

from benchmarks.at_scale.jobs import build, gpt_job
from benchmarks.at_scale.steps import step_of

if __name__ == "__main__":
    rows, tokens, steps = map(int, sys.argv[2:])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    job = gpt_job(rows, tokens)
    model, batches = build(job)
    step = step_of(sys.argv[1], model, job.learning_rate)
    for _ in range(steps):
        start = time.perf_counter()
        step(batches[0])
        if torch.distributed.get_rank() == 0:
            print(f"  {1e3 * (time.perf_counter() - start)} ms/step  ")
    # Without these, gloo sometimes aborts as the process exits.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
