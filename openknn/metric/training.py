"""Train a Network with PyTorch and pytorch-metric-learning. Only `deep` imports this."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_metric_learning import losses, miners

from openknn.metric.descent import principal_axes
from openknn.metric.examples import Examples
from openknn.metric.fitting import Job
from openknn.metric.network import Network
from openknn.metric.pairs import pair_squares

_MOST_INPUTS = 128  # wider data is first cut to its leading principal directions
_MEMBERS, _HIDDEN, _OUTPUTS = 6, 256, 192
_BATCH, _FEWEST_PER_CLASS = 128, 4
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 300, 1_500
_RATE, _DECAY = 5e-3, 0.05
_SHARPNESS = 10  # cosines times this are logits
_MARGIN = 0.4
_NOISE = 0.8  # of the usual distance to the nearest classmate
_STRANGER_COSINE, _STRANGER_WEIGHT = 0.5, 0.5
_SAMPLE = 4_000
_LIFT = 30  # far beyond the usual length of an output
_FEWEST_TO_LIFT = 8  # outputs of the stacks: lifting uses one up


class Recipe(NamedTuple):
    """The checked options of `deep`."""

    loss: str
    mining: str | None
    out_width: int | None
    steps: int | None

    def fit(self, job: Job) -> Network:
        X = job.start.transform(job.examples.X)
        width, axes = X.shape[1], principal_axes(X[:_SAMPLE], _MOST_INPUTS, job.rng)
        entry = (
            axes * (_MOST_INPUTS / width) ** 0.5 if width > _MOST_INPUTS else np.eye(width, dtype=np.float32)
        )
        examples = Examples(X @ entry, np.unique(job.examples.codes, return_inverse=True)[1].astype(np.int32))
        shortcut = axes[:, : self.out_width and self.out_width // 2] * (
            _shortcut_length(examples) / width**0.5
        )
        n_outputs = self.out_width - shortcut.shape[1] if self.out_width else _OUTPUTS
        members = []
        with torch.random.fork_rng(devices=[]), torch.enable_grad():  # leave the caller's own seed alone
            torch.default_generator.manual_seed(int(job.rng.integers(2**62)))
            for outputs in np.array_split(range(n_outputs), np.clip(n_outputs // 8, 1, _MEMBERS)):
                trained = self._train(job._replace(examples=examples), len(outputs))[::2]
                (first, bias), *rest = [
                    (each.weight.numpy(force=True).T, each.bias.numpy(force=True)) for each in trained
                ]
                members.append([(entry @ first, bias), *rest])
        return Network(
            job.start.centre, job.start.scale, members, shortcut, _LIFT * (n_outputs >= _FEWEST_TO_LIFT)
        )

    def _train(self, job: Job, n_outputs: int) -> Any:
        examples, rng = job.examples, job.rng
        layers, criterion = _layers(examples.X.shape[1], n_outputs), self._criterion(examples, n_outputs)
        miner = self._miner()
        steps = self.steps or int(np.clip(_EPOCHS * len(examples.X) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
        parameters = [*layers.parameters(), *criterion.parameters()]
        optimiser = torch.optim.AdamW(parameters, _RATE, weight_decay=_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, _RATE, total_steps=steps + 20, pct_start=0.1
        )
        # The other losses dwell on the worst rows of a batch, which with more noise would be hopeless ones.
        noise = _NOISE * _usual_gap(examples) * (1 if self.loss == "classification" and not miner else 0.5)
        for step, batch in zip(job.steps(steps), balanced_batches(examples, rng), strict=False):
            inputs = torch.from_numpy(np.vstack([batch.X, _strangers(batch, rng)]))
            inputs += noise * torch.randn_like(inputs)
            outputs = torch.nn.functional.normalize(layers(inputs))
            real, labels = outputs[: len(batch.X)], torch.from_numpy(batch.codes).long()
            is_mining = miner and step >= steps // 3  # hard cases would collapse an untrained network
            loss = criterion(real, labels, miner(real, labels) if is_mining else None)
            optimiser.zero_grad()
            (loss + _stranger_loss(outputs, labels)).backward()
            optimiser.step()
            schedule.step()
        return layers

    def _criterion(self, examples: Examples, width: int) -> Any:
        n_classes = int(examples.codes.max()) + 1
        return {
            "classification": lambda: losses.NormalizedSoftmaxLoss(n_classes, width, 1 / _SHARPNESS),
            "contrastive": losses.ContrastiveLoss,
            "triplet": lambda: losses.TripletMarginLoss(_MARGIN),
            "npairs": lambda: losses.SupConLoss(1 / _SHARPNESS),  # N-pairs, with every pair in the batch
            "proxy": lambda: losses.ProxyAnchorLoss(n_classes, width, alpha=_SHARPNESS),
        }[self.loss]().float()

    def _miner(self) -> Any:
        if self.mining == "semihard":
            return miners.TripletMarginMiner(_MARGIN, type_of_triplets="semihard")
        return miners.BatchEasyHardMiner("easy", "hard") if self.mining == "hard" else None


def balanced_batches(examples: Examples, rng: np.random.Generator) -> Iterator[Examples]:
    """Endless shuffled batches, with as many rows of each class in them as of any other."""
    order, sizes = np.argsort(examples.codes), np.bincount(examples.codes)
    firsts, per_class = np.cumsum(sizes) - sizes, max(_BATCH // len(sizes), _FEWEST_PER_CLASS)
    while True:
        chosen = rng.choice(len(sizes), min(_BATCH // per_class, len(sizes)), replace=False)
        classes = rng.permutation(chosen.repeat(per_class))
        yield examples.take(order[firsts[classes] + rng.integers(sizes[classes])])


def _layers(width: int, n_outputs: int) -> torch.nn.Sequential:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    layers = linear(width, _HIDDEN), relu(), linear(_HIDDEN, _HIDDEN), relu(), linear(_HIDDEN, n_outputs)
    return torch.nn.Sequential(*layers).float()


def _shortcut_length(examples: Examples) -> float:
    """Its usual length beside the layers' 1. The fewer examples a class has, the less the layers know."""
    return max(4 * float(np.bincount(examples.codes).mean()) ** -0.25, 1.0)


def _usual_gap(examples: Examples) -> float:
    """How far a point usually lies from its nearest classmate, in one feature."""
    anchors = np.arange(min(len(examples.X), 500))
    squares = pair_squares(examples.X, anchors, examples.friends(anchors, 1))
    squares = squares[np.isfinite(squares) & (squares > 0)]
    return float(np.sqrt(np.median(squares) / examples.X.shape[1])) if len(squares) else 0.0


def _strangers(batch: Examples, rng: np.random.Generator) -> np.ndarray:
    """Points of no class: blends of two classes' rows, and rows that take each feature from one of two."""
    rows = np.flatnonzero(batch.codes[:-1] != batch.codes[1:])
    shares = rng.random((len(rows), batch.X.shape[1]), np.float32).round()
    shares[::2] = rng.uniform(0.3, 0.7, (len(shares[::2]), 1))
    return shares * batch.X[rows] + (1 - shares) * batch.X[rows + 1]


def _stranger_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Keep labelled rows near the centres of the batch's classes, and the made-up rows after them away."""
    members = (labels == labels.unique()[:, None]).to(outputs.dtype)
    centres = torch.nn.functional.normalize(members @ outputs[: len(labels)]).detach()
    logits = (_SHARPNESS * (outputs @ centres.T - _STRANGER_COSINE)).logsumexp(dim=1)
    softplus = torch.nn.functional.softplus
    return softplus(-logits[: len(labels)]).mean() + _STRANGER_WEIGHT * softplus(logits[len(labels) :]).mean()
