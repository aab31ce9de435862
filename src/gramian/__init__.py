"""Fast Gaussian-process kernels and regressors behind scikit-learn's interface."""

from importlib.metadata import version

from gramian import design, kernels, profit, testing
from gramian._config import show_config
from gramian._distances import pairwise_distances
from gramian._estimators.classifier import GaussianProcessClassifier
from gramian._estimators.exact import GaussianProcessRegressor
from gramian._estimators.surrogate import SurrogateRegressor

__version__ = version("gramian")
__all__ = [
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "SurrogateRegressor",
    "design",
    "kernels",
    "pairwise_distances",
    "profit",
    "show_config",
    "testing",
]
