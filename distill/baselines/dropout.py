"""Nair's method: a dropout network on the Gaussian likelihood, then a last layer's variance."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch.nn.functional import softplus

from distill.baselines.embedded import CHECK_EVERY, Embedded, Fit
from distill.baselines.features import SINGLE, features, initial_layers
from distill.baselines.regression import Regression
from distill.nn.layers import activate
from distill.posterior.base import LastLayer
from distill.run import Run

# The network and the AdamW settings are those of Nair's notebook.
_WIDTH, _DEPTH, _DROPOUT = 100, 3, 0.05
_BATCH = 32
_RATE = 1e-3
_STD_RATE, _STD_DECAY = 1e-2, 1e-6
_FIRST_RAW_STD = -2.0  # The std is its softplus.
_JITTER = 1e-5  # This keeps the variance above 0 where every hidden unit is off.

_EPOCHS = {"fast": 100, "balanced": 500, "thorough": 500}  # The notebook trains for 500 epochs.


def train(rows: Embedded, run: Run) -> Fit:
    """Train the network as the mean.

    A regression with a standard normal prior gives the covariance.
    """
    run = run.part(0.0, 1.0, "training the network")
    options, n = run.options, len(rows)
    width, activation = options.width or _WIDTH, options.activation or "relu"
    widths = [rows.u.shape[1], *[width] * (options.depth or _DEPTH), 1]
    *hidden, head = layers = initial_layers(widths, run.rng("weights"))
    raw_std = head.new_tensor(_FIRST_RAW_STD, requires_grad=True)
    decay = (1 - _DROPOUT) / (2 * n)  # This is the notebook's weight decay.
    optimizer = torch.optim.AdamW(
        [
            {"params": layers, "lr": _RATE, "weight_decay": decay},
            {"params": [raw_std], "lr": _STD_RATE, "weight_decay": _STD_DECAY},
        ],
        fused=True,
    )
    u, y, variance = map(SINGLE.constant, (rows.u, rows.y, rows.variance))
    rng, size = run.rng("batches"), min(_BATCH, n)
    steps = _EPOCHS[options.effort] * (n // size)
    for step, batch in enumerate(islice(_batches(n, size, rng), steps), 1):
        h = u[batch]
        kept = (rng.random((len(hidden), size, width)) >= _DROPOUT) / np.float32(1 - _DROPOUT)
        for layer, mask in zip(hidden, torch.from_numpy(kept), strict=True):
            h = mask * activate(SINGLE, torch.addmm(layer[-1], h, layer[:-1]), activation)
        error = torch.addmm(head[-1], h, head[:-1])[:, 0] - y[batch]
        std = softplus(raw_std)
        optimizer.zero_grad()
        ((error.square() / variance[batch]).mean() / (2 * std.square()) + std.log()).backward()
        optimizer.step()
        if step % CHECK_EVERY == 0:
            run.report(step / steps)
            if run.out_of_time:
                break
    with torch.no_grad():
        activations = features(hidden, activation, rows.u)[:-1]
        log_noise = 2 * softplus(raw_std).double().log()
        regression = Regression(activations, rows, log_noise, log_noise.new_zeros(width))
    *trained, weights = map(SINGLE.numpy, layers)
    last = LastLayer(weights[:-1, 0], regression.last_layer().factor).with_feature(
        mean=weights[-1, 0], std=math.sqrt(_JITTER)
    )
    return Fit(trained, activation, last, float(regression.noise), step)


def _batches(n: int, size: int, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    """Yield batches without end. Each epoch is shuffled, and drops the rows that fill no batch."""
    while True:
        yield from torch.from_numpy(rng.permutation(n)[: n - n % size]).split(size)
