"""LIBSVM's and LIBLINEAR's own programs, for the tests that run them."""

import shutil

import pytest


def needs(program, package):
    reason = f"{program} is not installed; it is in Debian's {package}"
    return pytest.mark.skipif(not shutil.which(program), reason=reason)


needs_libsvm = needs("svm-train", "libsvm-tools")
needs_liblinear = needs("liblinear-train", "liblinear-tools")
