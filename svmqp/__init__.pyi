from .errors import ConvergenceError as ConvergenceError
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import MemoryLimitError as MemoryLimitError
from .errors import NotApplicableError as NotApplicableError
from .errors import NotSeparableError as NotSeparableError
from .errors import SvmqpError as SvmqpError
from .errors import UnboundedError as UnboundedError
from .formulations import HardMarginPrimal as HardMarginPrimal
from .formulations import KernelDual as KernelDual
from .formulations import SoftMarginPrimal as SoftMarginPrimal
from .kernels import Cauchy as Cauchy
from .kernels import Gaussian as Gaussian
from .kernels import Laplacian as Laplacian
from .kernels import Linear as Linear
from .kernels import Polynomial as Polynomial
from .kernels import Precomputed as Precomputed
from .kernels import check_mercer as check_mercer
from .oracle.compare import compare as compare
from .solution import Solution as Solution
from .solving.driver import solve as solve
from .solving.path import regularization_path as regularization_path
from .solving.separable import is_separable as is_separable
from .solving.sweep import solve_many as solve_many

__version__: str
