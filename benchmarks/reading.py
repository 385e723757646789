"""Time read_data beside pandas on clean CSV files: python benchmarks/reading.py

Each reading has its own process. Times are the least CPU seconds of three, and memory is the rise
of the process's peak over what its imports took. pandas rounds correctly, as svmqp does.
"""

import resource
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from svmqp import read_data
from svmqp.files.tables.table import CORRECT_ROUNDING

# Rows, features, the format of a number, and the labels. Each file takes about 39 MB.
FILES = {
    "17 digits": (100_000, 20, "%.17g", [0, 1]),
    "text labels": (100_000, 20, "%.17g", ["no", "yes"]),
    "3 decimals": (300_000, 20, "%.3f", [0, 1]),
    "wide": (2_000, 1_000, "%.17g", [0, 1]),
}


def write(path, rows, features, number, labels):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, features))).add_prefix("x")
    table.assign(label=random.choice(labels, rows)).to_csv(path, index=False, float_format=number)


def with_pandas(path):
    return pd.read_csv(path, **CORRECT_ROUNDING)


def measure(read, path):
    before, seconds, peaks = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, [], []
    for _ in range(3):
        start = time.process_time()
        read(path)
        seconds.append(time.process_time() - start)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return min(seconds), (peaks[0] - before) / 1000  # Linux counts in kB


def alone(function, *arguments):
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    print("| File | MB | svmqp, s | pandas, s | Ratio | svmqp, MB | pandas, MB |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, shape in FILES.items():
            alone(write, path, *shape)
            ours, our_peak = alone(measure, read_data, path)
            theirs, their_peak = alone(measure, with_pandas, path)
            print(
                f"| {name} | {path.stat().st_size / 1e6:.0f} | {ours:.2f} | {theirs:.2f} | "
                f"{ours / theirs:.1f} | {our_peak:.0f} | {their_peak:.0f} |"
            )
