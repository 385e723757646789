"""The range file of LIBSVM's svm-scale, which holds the scaling that a model file cannot."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from svmqp.data.scaling import Scaling
from svmqp.files.text import read_text
from svmqp.support.atomic import FilePath, replacing
from svmqp.support.errors import InputError

START = re.compile(r"x\s+-1(\.0)?\s+1(\.0)?\s")
OUR_START = "x\n-1.0 1.0\n"  # svm-scale writes these without decimals


def beside(model: FilePath) -> Path:
    """Return the path of a model's range file."""
    return Path(f"{model}.range")


def write_ranges(scaling: Scaling, features: range, path: Path) -> None:
    """Write a file for `svm-scale -r`. Like svm-scale, it leaves out constant features."""
    ends = zip(features, scaling.low.tolist(), scaling.high.tolist(), strict=True)
    lines = [f"{index} {low!r} {high!r}\n" for index, low, high in ends if low < high]
    with replacing(path) as draft:
        draft.write_bytes("".join([OUR_START, *lines]).encode())


def remove_ours(path: Path) -> None:
    """Delete a range file that svmqp wrote for an earlier model, so that it cannot mislead."""
    if path.is_file() and path.read_bytes().startswith(OUR_START.encode()):
        path.unlink()


def read_ranges(path: Path, features: range) -> Scaling:
    """Return the scaling of these features. One that the file leaves out becomes 0."""
    words, ends = (text := read_text(path)).split(), np.zeros((2, len(features)))
    try:
        if not START.match(text):
            raise ValueError("it does not scale x to [-1, 1]")
        for index, low, high in np.array(words[3:], dtype=float).reshape(-1, 3):
            if int(index) in features:
                ends[:, features.index(int(index))] = low, high
    except ValueError as error:
        raise InputError(f"Cannot use {path}: {error}. Scale the rows with svm-scale.") from error
    return Scaling("minmax", *ends)
