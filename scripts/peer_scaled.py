"""Runs the benchmark's peer_torch.py with each batch multiplied by BATCH_SCALE, as `kiln bench --scale` does.

The peer's folder must be on PYTHONPATH. The scale comes from the environment because each of the peer's processes
imports this file anew.
"""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

peer = importlib.import_module("peer_torch")
workloads: Any = importlib.import_module("workloads")


def scaled(batch: int) -> int:
    return max(1, int(batch * float(os.environ["BATCH_SCALE"]) + 0.5))


def with_scaled_argument(make: Callable[..., Any], batch: int, *sizes: int) -> Any:
    return make(scaled(batch), *sizes)


def with_scaled_inputs(make: Callable[[], Any], padded: bool) -> Any:
    """Cuts or repeats the rows of each input. The second input of a padded workload is its lengths."""
    work = make()
    old, new = len(work.inputs[0]), scaled(len(work.inputs[0]))
    inputs = [x.repeat(new // old + 1, *[1] * (x.dim() - 1))[: len(x) // old * new].clone() for x in work.inputs]
    if padded:
        inputs[1] = workloads.spread(new, inputs[0].shape[1])
    work.inputs = tuple(inputs)
    return work


# These two build a cache or labels for their batch, so they are given the new size.
workloads.decoding = partial(with_scaled_argument, workloads.decoding)
workloads.recognition = partial(with_scaled_argument, workloads.recognition)
for name in workloads.WORKLOADS.keys() - {"decode1", "decode32", "conformer"}:
    workloads.WORKLOADS[name] = partial(with_scaled_inputs, workloads.WORKLOADS[name], name in ("bert", "embed"))

if __name__ == "__main__":
    peer.main()
