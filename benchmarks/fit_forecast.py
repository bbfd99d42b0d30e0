"""Fit the network of `calibration/forecast.py` on simulated galleries, and write its weights. Needs torch.

Each gallery goes through a real Recognizer, so the weights suit the score and the tuning as they are now.
No real data is used.
"""

import argparse
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
from simulated_galleries import scenario

import openknn
from openknn.recognition.calibration import forecast

_THRESHOLDS = 32  # for each gallery
_NETWORKS, _HIDDEN, _BATCH, _EPOCHS = 4, 48, 1_024, 20
_BLANK = forecast.Forecast(np.array([np.inf]), np.zeros((1, 3)), np.zeros((1, 3)))


def outcome(X, y, sessions, options, later, strangers):
    """What a model measures on its examples, and the sorted novelties of tomorrow's two kinds of row."""
    model = openknn.Recognizer(**options)
    with mock.patch.object(forecast, "predict", return_value=_BLANK) as predict:
        model.learn_many(X, y, sessions=sessions)

    novelties = (np.sort(model.recognize_many(rows).novelty) for rows in (later, strangers))
    return predict.call_args.args[0], *novelties


def simulate(seeds):
    return [outcome(*scenario(seed)) for seed in seeds]


def training_rows(outcomes):
    """The network's inputs at some thresholds of each gallery, and the two rates that came true there."""
    rng, inputs, rates = np.random.default_rng(0), [], []
    for measured, later, strangers in outcomes:
        thresholds = rng.choice(forecast.candidates(measured), _THRESHOLDS, replace=False)
        accepted = [each.searchsorted(thresholds, "right") / len(each) for each in (later, strangers)]
        inputs.append(forecast.features(measured, thresholds))
        rates.append(np.column_stack([1 - accepted[0], accepted[1]]))
    return np.concatenate(inputs), np.concatenate(rates, dtype="f4")


def fit(inputs, rates, seed):
    """The mean by cross-entropy, and the quantiles by the pinball loss (Koenker and Bassett 1978)."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    inputs, rates, levels = torch.tensor(inputs), torch.tensor(rates), torch.tensor(forecast.LEVELS)
    logits = torch.logit(forecast.FLOOR + rates * (1 - 2 * forecast.FLOOR))
    layers = [nn.Linear(inputs.shape[1], _HIDDEN), nn.Linear(_HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, 6)]
    network = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])
    n_steps = _EPOCHS * len(inputs) // _BATCH
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=n_steps)
    for _ in range(n_steps):
        rows = torch.randint(len(inputs), (_BATCH,))
        outputs = network(inputs[rows]).view(-1, 2, 3)
        misses = logits[rows, :, None] - outputs[:, :, 1:]
        loss = nn.functional.binary_cross_entropy_with_logits(outputs[:, :, 0], rates[rows])
        loss += 0.3 * torch.maximum(levels * misses, (levels - 1) * misses).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return [np.atleast_2d(parameter.detach().numpy().T) for parameter in network.parameters()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--galleries", type=int, default=12_000)
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps the outcomes; empty it when the score changes"
    )
    arguments = parser.parse_args()
    simulate_once = joblib.Memory(arguments.cache, verbose=0).cache(simulate)
    batches = (range(first, first + 1_000) for first in range(0, arguments.galleries, 1_000))
    parts = joblib.Parallel(n_jobs=-1)(map(joblib.delayed(simulate_once), batches))
    outcomes = [each for part in parts for each in part]
    rows = training_rows(outcomes)
    networks = [fit(*rows, seed) for seed in range(_NETWORKS)]
    np.savez(forecast.WEIGHTS, *map(np.stack, zip(*networks, strict=True)))
    print(f"wrote {forecast.WEIGHTS}, fitted on {len(outcomes):,} galleries")
