"""Simulated sources of vectors: the output of an encoder, or the rows of a table."""

import numpy as np
from scipy.fft import dct


def between(rng, low, high):
    """Log-uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def maybe(rng, chance, value, otherwise=0):
    return value if rng.random() < chance else otherwise


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class World:
    """Classes in families, each of some clusters, seen in sittings. A subclass says how a row is measured.

    `axes` and `noise_axes` say how much classes differ, and how much each varies, along each direction.
    Classes lie about 1 from the origin, and their rows about `spread` from them.
    """

    def __init__(self, rng, n_classes, axes, noise_axes, *, kinship, spread, unevenness, n_clusters, tails):
        self.rng, self.tails, shape = rng, tails, (n_classes, len(axes))
        families = rng.normal(size=shape)[
            rng.integers(2 + n_classes * rng.uniform(0, 0.7), size=n_classes) % n_classes
        ]
        centres = kinship * families + np.sqrt(1 - kinship**2) * rng.normal(size=shape)
        self.centres = unit(axes) * centres * rng.lognormal(0, unevenness / 2, (n_classes, 1))
        self.spread = spread
        self.shapes = unit(noise_axes * rng.lognormal(0, rng.uniform(0, 0.8), shape))
        self.shapes *= spread * rng.lognormal(0, unevenness, (n_classes, 1))
        self.clusters = rng.standard_normal((n_classes, n_clusters, len(axes)), "f4")
        self.clustering = rng.uniform(0.2, 0.9) if n_clusters > 1 else 0  # a share of the variance
        self.sitting = maybe(rng, 0.65, rng.uniform(0.05, 0.7))  # a share of the rest
        self.ageing = maybe(
            rng, 0.3, rng.uniform(0, 0.5) * np.sqrt(self.sitting)
        )  # each class's move by tomorrow
        self.rarity = rng.uniform(1, 5)  # of a class's last clusters
        self.rarity_tomorrow = maybe(rng, 0.3, rng.uniform(1, self.rarity), self.rarity)

    def form_modes(self):
        """Make each class a few clusters that may be very tight, as a machine's modes of operation are."""
        n_classes, width = self.centres.shape
        self.clusters = self.rng.standard_normal((n_classes, self.rng.integers(2, 12), width), "f4")
        self.clustering = 1 - between(self.rng, 0.001, 0.3)

    def rows(self, classes, sittings=None, tomorrow=False):
        """A row of each of these classes. Without `sittings`, each is from a sitting of its own."""
        rng, shape = self.rng, (len(classes), self.centres.shape[1])
        noise = rng.standard_normal(shape, "f4")
        if sittings is not None:
            shared = rng.standard_normal((sittings.max() + 1, shape[1]), "f4")[sittings]
            noise = np.sqrt(self.sitting) * shared + np.sqrt(1 - self.sitting) * noise
        noise *= rng.lognormal(0, self.tails, (len(classes), 1))
        if tomorrow:
            noise += self.ageing * rng.standard_normal(self.centres.shape, "f4")[classes]
        rarity = self.rarity_tomorrow if tomorrow else self.rarity
        cluster = (self.clusters.shape[1] * rng.random(len(classes)) ** rarity).astype(int)
        noise = (
            np.sqrt(1 - self.clustering) * noise + np.sqrt(self.clustering) * self.clusters[classes, cluster]
        )
        return self.measured(self.centres[classes] + noise * self.shapes[classes]).astype("f4")


class Embeddings(World):
    """Wide vectors of about one length, which may share an offset or be rectified."""

    def __init__(self, rng, n_classes):
        width = int(between(rng, 32, 600))
        spectrum = np.arange(1, width + 1) ** -rng.uniform(0, 0.5)
        axes = spectrum * np.where(np.arange(width) < between(rng, 10, 300), 1, 0.1)
        super().__init__(
            rng,
            n_classes,
            axes,
            np.sqrt(axes * spectrum),
            kinship=maybe(rng, 0.5, rng.uniform(0.3, 0.85)),
            spread=between(rng, 0.3, 1.4),
            unevenness=rng.uniform(0.05, 0.25),
            n_clusters=maybe(rng, 0.3, rng.integers(2, 12), 1),
            tails=rng.uniform(0.03, 0.3),
        )
        self.order, self.signs = rng.permutation(width), rng.choice([-1, 1], width)
        self.offset = maybe(rng, 0.5, between(rng, 0.2, 3)) * unit(rng.normal(size=width))
        self.is_rectified = rng.random() < 0.2
        self.scale, self.lengths = between(rng, 0.1, 100), maybe(rng, 0.3, rng.uniform(0.02, 0.15))

    def measured(self, rows):
        rows = dct(rows[:, self.order] * self.signs, norm="ortho") + self.offset  # a cheap rotation
        rows = unit(np.maximum(rows, 1e-9) if self.is_rectified else rows)
        return self.scale * rows * self.rng.lognormal(0, self.lengths, (len(rows), 1))


class Table(World):
    """Few columns that may be correlated, skewed, rounded and in mixed units; or plain round clusters."""

    def __init__(self, rng, n_classes):
        width, is_messy = int(between(rng, 2, 130)), rng.random() < 0.75
        rank = maybe(rng, 0.5 * is_messy, min(width, int(between(rng, 3, 24))), width)
        axes = np.arange(1, rank + 1) ** -maybe(rng, 0.9 * is_messy, rng.uniform(0, 0.8), 0.0)
        super().__init__(
            rng,
            n_classes,
            axes,
            np.sqrt(axes),
            kinship=maybe(rng, 0.6 * is_messy, rng.uniform(0.4, 0.92)),
            spread=between(rng, 0.08, 1.3),
            unevenness=is_messy * rng.uniform(0.1, 0.7),
            n_clusters=maybe(rng, 0.5 * is_messy, rng.integers(2, 30), 1),
            tails=is_messy * rng.uniform(0, 0.6),
        )
        self.mixing = np.eye(width) * np.sqrt(rank) if rank == width else rng.normal(size=(rank, width))
        self.noise = (rank < width) * between(rng, 0.01, 0.3)
        self.skews = maybe(rng, 0.5 * is_messy, rng.uniform(0, 1.2, width) * (rng.random(width) < 0.6)) + 1e-6
        self.step = maybe(rng, 0.25 * is_messy, between(rng, 0.02, 0.4))
        self.offset = maybe(rng, 0.5, between(rng, 1, 30)) * rng.normal(rng.choice([0, 2]), 1, width)
        self.units = rng.lognormal(0, maybe(rng, 0.5 * is_messy, rng.uniform(0.3, 3)), width)

    def measured(self, rows):
        rows = rows @ self.mixing
        rows += self.noise * self.rng.normal(size=rows.shape)
        rows = np.expm1(np.minimum(self.skews * rows, 12)) / self.skews
        if self.step:
            rows = np.round(rows / self.step) * self.step
        return (rows + self.offset) * self.units
