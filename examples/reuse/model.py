"""A straight line."""


def predict(weights: list[float], x: float) -> float:
    return weights[0] * x + weights[1]
