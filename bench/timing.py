"""Measuring and printing, for every benchmark script."""

import time
import tracemalloc
from statistics import geometric_mean

__all__ = ["best_time", "geometric_mean", "peak_memory", "print_table"]


def best_time(call, budget=0.3, most=50, least=1):
    """The shortest wall time of as many calls as fit in `budget` seconds, and the last result."""
    times = []
    while len(times) < least or (sum(times) < budget and len(times) < most):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_memory(call):
    """The most bytes that a call holds at once beyond its inputs, and its result."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def print_table(header, rows):
    """Print a Markdown table; floats get three significant digits."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)
    print()


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
