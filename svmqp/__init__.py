"""Support vector machines as declared quadratic programs, solved to a verified optimum."""

import lazy_loader

__version__ = "0.1.0"

# The public names are in __init__.pyi. Each is imported on first use, so that `svmqp --help`
# does not wait for CVXPY.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
