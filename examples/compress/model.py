"""A linear classifier on made-up data, small enough to need no package."""

import random

FEATURES = 32


def dot(weights, features):
    return sum(weight * feature for weight, feature in zip(weights, features))  # noqa: B905


def examples(count, seed):
    truth, dice = random.Random(0), random.Random(seed)
    hidden = [truth.gauss(0, 1) for _ in range(FEATURES)]
    for _ in range(count):
        features = [dice.gauss(0, 1) for _ in range(FEATURES)]
        yield features, dot(hidden, features) > 0
