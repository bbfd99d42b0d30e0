"""A small table of network connections, with one column of categories."""

import numpy as np
import pandas as pd

KINDS = {"web": ([500, 2, 10], "tcp"), "dns": ([100, 6, 20], "udp"), "ping": ([900, 10, 30], "icmp")}
WEB = {"bytes": 500.0, "seconds": 2.0, "hops": 10.0, "protocol": "tcp"}


def traffic(each=50, seed=0, blank=0.0):
    """A frame and its labels. About the share `blank` of the cells are missing, and at most one in a row."""
    rng, labels = np.random.default_rng(seed), list(KINDS) * each
    numbers = np.array([KINDS[label][0] for label in labels]) + rng.normal(0, [20, 0.3, 1], (len(labels), 3))
    frame = pd.DataFrame(numbers, columns=list(WEB)[:3]).assign(
        protocol=[KINDS[label][1] for label in labels]
    )
    is_blank = rng.random(frame.shape) < blank
    return frame.mask(is_blank & (is_blank.cumsum(axis=1) == 1)), labels
