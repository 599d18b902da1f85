"""Nair's training: a dropout network on the Gaussian likelihood, then a last layer's variance."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch.nn.functional import softplus

from distill.backends.torch_ops import TorchOps
from distill.baselines.embedded import Embedded, Fit, first_layers
from distill.baselines.features import Features
from distill.baselines.regression import Regression
from distill.posterior.base import LastLayer
from distill.posterior.layers import activate
from distill.run import Run

_WIDTH, _DEPTH, _DROPOUT = 100, 3, 0.05
_BATCH = 32
_EPOCHS = {"fast": 100, "balanced": 500, "thorough": 500}
_FIRST_RAW_STD = -2.0
_JITTER = 1e-5  # Keeps the variance above 0 where every unit is off.


def train(rows: Embedded, run: Run) -> Fit:
    run = run.part(0.0, 1.0, "training the network")
    options, n, xp = run.options, len(rows), TorchOps(torch.device("cpu"))
    width, activation = options.width or _WIDTH, options.activation or "relu"
    widths = [rows.u.shape[1], *[width] * (options.depth or _DEPTH), 1]
    *hidden, head = layers = [
        torch.tensor(layer, dtype=torch.float32, requires_grad=True)
        for layer in first_layers(widths, run.rng("weights"))
    ]
    raw_std = torch.tensor(_FIRST_RAW_STD, requires_grad=True)
    optimizer = torch.optim.AdamW(
        [
            {"params": layers, "lr": 1e-3, "weight_decay": (1 - _DROPOUT) / (2 * n)},
            {"params": [raw_std], "lr": 1e-2, "weight_decay": 1e-6},
        ],
        fused=True,
    )
    u, y, variance = (torch.tensor(a, dtype=torch.float32) for a in (rows.u, rows.y, rows.variance))
    rng, size = run.rng("batches"), min(_BATCH, n)
    steps = _EPOCHS[options.effort] * (n // size)
    for step, batch in enumerate(islice(_batches(n, size, rng), steps), 1):
        h = u[batch]
        kept = (rng.random((len(hidden), size, width)) >= _DROPOUT) / np.float32(1 - _DROPOUT)
        for layer, mask in zip(hidden, torch.from_numpy(kept), strict=True):
            h = mask * activate(xp, torch.addmm(layer[-1], h, layer[:-1]), activation)
        error = torch.addmm(head[-1], h, head[:-1])[:, 0] - y[batch]
        std = softplus(raw_std)
        optimizer.zero_grad()
        ((error.square() / variance[batch]).mean() / (2 * std.square()) + std.log()).backward()
        optimizer.step()
        if step % 50 == 0:
            run.report(step / steps)
            if run.out_of_time:
                break
    *trained, weights = (layer.detach().double().numpy() for layer in layers)
    noise = float(softplus(raw_std.detach())) ** 2
    units = Features(trained, activation, rows.u.T).values[:-1].T.astype(np.float64)
    factor = Regression.of(units, rows.y, noise * rows.variance, np.ones(width)).factor
    last = LastLayer(weights[:-1, 0], factor).with_feature(
        mean=weights[-1, 0], std=math.sqrt(_JITTER)
    )
    return Fit(trained, activation, last, noise, step)


def _batches(n: int, size: int, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    """Epoch after epoch in a new order, without the rows that do not fill a batch."""
    while True:
        yield from torch.from_numpy(rng.permutation(n)[: n - n % size]).split(size)
