"""Each library's surrogate. A `fit_*` function returns a function from X_test to mean and std."""

import numpy as np


def fit_gramian(X, y, **settings):
    from gramian import SurrogateRegressor

    model = SurrogateRegressor(random_state=0, **settings).fit(X, y)

    def predict(X_test):
        return model.predict(X_test, return_std=True)

    predict.model = model
    return predict


def standardize_data(fit):
    """Wrap `fit`, which takes standardized data and predicts mean and variance, for raw data."""

    def fit_raw(X, y, **settings):
        X_mean, X_std = X.mean(axis=0), X.std(axis=0)
        predict = fit((X - X_mean) / X_std, (y - y.mean()) / y.std(), **settings)

        def predict_raw(X_test):
            mean, variance = map(np.ravel, predict((X_test - X_mean) / X_std))
            return y.mean() + y.std() * mean, y.std() * np.sqrt(variance.clip(1e-300))

        return predict_raw

    return fit_raw


@standardize_data
def fit_scikit_learn(X, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    matern = 1.0 * kernels.Matern(np.ones(X.shape[1]), nu=2.5)
    model = GaussianProcessRegressor(matern + kernels.WhiteKernel(0.1, (1e-10, 10))).fit(X, y)
    return lambda X_test: np.power(model.predict(X_test, return_std=True), [[1], [2]])


@standardize_data
def fit_gpboost(X, y, nu, tuned=False):
    import gpboost

    approximation = "vif" if tuned and X.shape[1] > 10 else "vecchia"
    options = {"cov_function": "matern_ard", "cov_fct_shape": nu, "gp_approx": approximation}
    model = gpboost.GPModel(gp_coords=X, **options)
    model.fit(y=y, params={"delta_rel_conv": 1e-3} if tuned else None)
    return lambda X_test: map(
        model.predict(gp_coords_pred=X_test, predict_var=True).get, ["mu", "var"]
    )


def fit_boosted_trees(X, y):
    """Fit the mean and two quantiles. The std is that of a normal with the same 95% interval."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    losses = {}, *({"loss": "quantile", "quantile": q} for q in (0.025, 0.975))
    models = [HistGradientBoostingRegressor(random_state=0, **loss).fit(X, y) for loss in losses]

    def predict(X_test):
        mean, low, high = (model.predict(X_test) for model in models)
        return mean, np.abs(high - low) / 3.92 + 1e-9

    predict.interval = lambda X_test: [model.predict(X_test) for model in models[1:]]
    return predict


@standardize_data
def fit_pylibkriging(X, y):
    import pylibkriging

    model = pylibkriging.Kriging(y, np.asfortranarray(X), "matern5_2")

    def predict(X_test):
        mean, std = model.predict(np.asfortranarray(X_test), True, False, False)[:2]
        return mean, std**2

    return predict


@standardize_data
def fit_egobox(X, y):
    import egobox

    model = egobox.Gpx.builder(corr_spec=egobox.CorrelationSpec.MATERN52, seed=0).fit(X, y)
    return lambda X_test: (model.predict(X_test), model.predict_var(X_test))


def _train_smt(model, X, y):
    model.set_training_values(X, y)
    model.train()
    return lambda X_test: (model.predict_values(X_test), model.predict_variances(X_test))


@standardize_data
def fit_smt(X, y):
    from smt.surrogate_models import KRG

    return _train_smt(KRG(corr="matern52", print_global=False), X, y)


def fit_smt_categorical(X, y):
    """Fit `data.make_beam_data`, with one correlation for each pair of categories."""
    from smt import design_space as space
    from smt.applications.mixed_integer import MixedIntegerKrigingModel
    from smt.surrogate_models import KRG, MixIntKernelType

    variables = [*[space.FloatVariable(0, 1)] * 2, space.CategoricalVariable([*"abcdef"])]
    options = {"categorical_kernel": MixIntKernelType.HOMO_HSPHERE, "hyper_opt": "Cobyla"}
    model = KRG(design_space=space.DesignSpace(variables), print_global=False, **options)
    predict = _train_smt(MixedIntegerKrigingModel(surrogate=model), X, y)
    return lambda X_test: np.power(np.reshape(predict(X_test), (2, -1)), [[1], [0.5]])
