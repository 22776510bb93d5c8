"""Which images each step sees. It is a function of the seed and the step, so there is no state to save."""

import numpy as np


class Sampler:
    """Walks through one shuffled epoch after another, so a domain smaller than a batch simply repeats."""

    def __init__(self, count: int, size: int, seed: list[int], balance: np.ndarray | None = None) -> None:
        self.count, self.size, self.seed = count, size, seed
        self.members: list[np.ndarray] = []
        if balance is not None:
            order = np.argsort(balance, kind="stable")
            self.members = np.split(order, np.flatnonzero(np.diff(balance[order])) + 1)
            self.count = -(-count // len(self.members)) * len(self.members)
        self._epoch: tuple[int, np.ndarray] = (-1, np.empty(0))

    def __call__(self, step: int) -> np.ndarray:
        start, stop = step * self.size, (step + 1) * self.size
        epochs = range(start // self.count, (stop - 1) // self.count + 1)
        return np.concatenate([self._order(e)[max(0, start - e * self.count) : stop - e * self.count] for e in epochs])

    def _order(self, epoch: int) -> np.ndarray:
        if self._epoch[0] != epoch:
            rng = np.random.default_rng([*self.seed, epoch])
            self._epoch = epoch, self._balanced(rng) if self.members else rng.permutation(self.count)
        return self._epoch[1]

    def _balanced(self, rng: np.random.Generator) -> np.ndarray:
        """Rounds that each hold one image of every class."""
        rounds = self.count // len(self.members)
        table = np.stack([np.resize(rng.permutation(images), rounds) for images in self.members], axis=1)
        return rng.permuted(table, axis=1).ravel()
