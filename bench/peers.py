"""The same workloads in other libraries, in float64. Each function returns the call to time.

`kernel` is "RBF", "Matern 5/2" or "composite", with the parameters of workloads.py.
Likelihoods use the composite kernel, with gradients by log parameters in gramian's order.
"""

import numpy as np

from bench.data import make_length_scales, sample_points


def _get_parameters(kernel, d):
    return (1.5, make_length_scales(d)) if kernel == "composite" else (1.0, np.full(d, d**0.5))


def _make_gpytorch_kernel(kernel, d):
    import gpytorch
    import torch

    amplitude, length_scales = _get_parameters(kernel, d)
    cls = gpytorch.kernels.RBFKernel if kernel == "RBF" else gpytorch.kernels.MaternKernel
    if kernel != "composite":
        return cls().double().initialize(lengthscale=torch.tensor(length_scales[:1]))
    base = cls(ard_num_dims=d).double().initialize(lengthscale=torch.tensor(length_scales))
    return gpytorch.kernels.ScaleKernel(base).double().initialize(outputscale=amplitude)


def prepare_gpytorch_matrix(kernel, n, d):
    import torch

    module = _make_gpytorch_kernel(kernel, d)
    X, Y = torch.tensor(sample_points(n, d)), torch.tensor(sample_points(n, d, 1))
    return torch.no_grad()(lambda: module(X, Y).to_dense())


def prepare_gpytorch_likelihood(X, y):
    import gpytorch
    import torch

    X, y, kernel = torch.tensor(X), torch.tensor(y), _make_gpytorch_kernel("composite", X.shape[1])
    noise = gpytorch.likelihoods.GaussianLikelihood().double()
    noise.noise = torch.tensor(0.1, dtype=torch.float64)
    raw_parameters = kernel.raw_outputscale, kernel.base_kernel.raw_lengthscale, noise.raw_noise
    values = kernel.outputscale, kernel.base_kernel.lengthscale, noise.noise
    # The raw parameters pass through a softplus.
    jacobian = torch.cat(
        [(v / r.sigmoid()).detach().ravel() for v, r in zip(values, raw_parameters, strict=True)]
    )

    def call():
        with gpytorch.settings.fast_computations(False, False, False):  # exact, by Cholesky
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(X))
            value = noise(prior).log_prob(y)
        gradient = torch.cat([part.ravel() for part in torch.autograd.grad(value, raw_parameters)])
        return value.detach(), gradient * jacobian

    return call


def _make_tinygp_kernel(kernel, amplitude, length_scales):
    import tinygp

    base = tinygp.kernels.ExpSquared()
    if kernel != "RBF":  # Matern52 defaults to the L1 distance
        base = tinygp.kernels.Matern52(distance=tinygp.kernels.L2Distance())
    return amplitude * tinygp.transforms.Linear(1 / length_scales, base)


def _prepare_jit_call(function, *arguments):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def prepare_tinygp_matrix(kernel, n, d):
    def compute_matrix(amplitude, length_scales, X, Y):
        return _make_tinygp_kernel(kernel, amplitude, length_scales)(X, Y)

    return _prepare_jit_call(
        compute_matrix, *_get_parameters(kernel, d), sample_points(n, d), sample_points(n, d, 1)
    )


def prepare_tinygp_likelihood(X, y):
    import jax
    import tinygp

    def compute_likelihood(theta, X, y):
        values = jax.numpy.exp(theta)
        kernel = _make_tinygp_kernel("composite", values[0], values[1:-1])
        return tinygp.GaussianProcess(kernel, X, diag=values[-1]).log_probability(y)

    return _prepare_jit_call(
        jax.value_and_grad(compute_likelihood),
        np.log([1.5, *make_length_scales(X.shape[1]), 0.1]),
        X,
        y,
    )


def _make_george_kernel(kernel, d):
    from george import kernels

    amplitude, length_scales = _get_parameters(kernel, d)
    cls = kernels.ExpSquaredKernel if kernel == "RBF" else kernels.Matern52Kernel
    return amplitude * cls(length_scales**2, ndim=d) if kernel == "composite" else cls(d, ndim=d)


def prepare_george_matrix(kernel, n, d):
    george_kernel, X, Y = (
        _make_george_kernel(kernel, d),
        sample_points(n, d),
        sample_points(n, d, 1),
    )
    return lambda: george_kernel.get_value(X, Y)


def prepare_george_likelihood(X, y):
    import george

    d = X.shape[1]
    model = george.GP(
        _make_george_kernel("composite", d), white_noise=np.log(0.1), fit_white_noise=True
    )

    def call():
        model.compute(X)
        # george orders the noise first, and parametrizes by squared length scales.
        gradient = np.roll(model.grad_log_likelihood(y), -1) * [1, *[2] * d, 1]
        return model.log_likelihood(y), gradient

    return call


def prepare_keops_matmul(X, Y, V, length_scale):
    from pykeops.numpy import LazyTensor

    def call():
        x, y = LazyTensor(X[:, None] / length_scale), LazyTensor(Y[None] / length_scale)
        return (-0.5 * x.sqdist(y)).exp() @ V

    return call


def prepare_torch_matmul(X, Y, V, length_scale):
    import torch

    def call():
        x, y, v = torch.tensor(X / length_scale), torch.tensor(Y / length_scale), torch.tensor(V)
        right = torch.column_stack([y, -0.5 * (y * y).sum(1), torch.ones(len(y))])
        left = torch.column_stack([x, torch.ones(len(x)), -0.5 * (x * x).sum(1)])
        return torch.cat([(block @ right.T).exp_() @ v for block in left.split(64)])

    return call


def prepare_gpboost_likelihood(X, y, n_neighbors):
    import gpboost

    options = {"cov_fct_shape": 2.5, "gp_approx": "vecchia", "num_neighbors": n_neighbors}
    model = gpboost.GPModel(gp_coords=X, cov_function="matern", **options)
    parameters = np.array([0.1, 1.5, X.shape[1] ** 0.5])
    return lambda: -model.neg_log_likelihood(parameters, y)
