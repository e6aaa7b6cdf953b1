"""The models that a user would otherwise call. Each function takes the training inputs, and gives them by name."""

import numpy as np
from scipy.signal import savgol_filter
from sklearn import compose, ensemble, linear_model, preprocessing
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

BY_SQUARES = "neg_mean_squared_error"


def standardised(model):
    inner = make_pipeline(preprocessing.StandardScaler(), model)
    return compose.TransformedTargetRegressor(inner, transformer=preprocessing.StandardScaler())


def untuned(X):
    return {
        "ridge": standardised(linear_model.RidgeCV(np.logspace(-3, 3, 13))),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "forest": ensemble.RandomForestRegressor(random_state=0),
    }


def general(X):
    grid = {"alpha": np.logspace(-4, 0, 5), "gamma": np.divide([0.03, 0.1, 0.3, 1, 3], X.shape[1])}
    network = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=500, early_stopping=True, n_iter_no_change=30)
    return untuned(X) | {
        "krr_grid": standardised(GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring=BY_SQUARES)),
        "mlp": standardised(network.set_params(random_state=0)),
    }


def robust(X):
    grid = {"C": [0.3, 3, 30], "gamma": np.divide([0.1, 0.3, 1], X.shape[1])}
    return {
        "huber": standardised(linear_model.HuberRegressor()),
        "boosting_l1": ensemble.HistGradientBoostingRegressor(loss="absolute_error", random_state=0),
        "svr_grid": standardised(GridSearchCV(SVR(epsilon=0.02), grid, cv=3, scoring="neg_mean_absolute_error")),
    }


def _categories(X):
    return list(X.select_dtypes(exclude="number"))


def as_numbers(X):
    """A transformer that makes categories one-hot, and fills and flags gaps."""
    one_hot = preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=32, sparse_output=False)
    filled = SimpleImputer(strategy="median", add_indicator=True)
    return compose.make_column_transformer((one_hot, _categories(X)), (filled, list(X.select_dtypes("number"))))


def boosters(X, kind="Regressor", n_threads=-1):
    """CatBoost reads categories itself. LightGBM gets them one-hot, and gaps filled and flagged."""
    import catboost
    import lightgbm

    categories = _categories(X)
    return {
        "catboost": make_pipeline(
            preprocessing.FunctionTransformer(lambda X: X.fillna(dict.fromkeys(categories, "?"))),
            getattr(catboost, f"CatBoost{kind}")(
                cat_features=categories, thread_count=n_threads, verbose=0, allow_writing_files=False
            ),
        ),
        "lightgbm": make_pipeline(as_numbers(X), getattr(lightgbm, f"LGBM{kind}")(n_jobs=n_threads, verbose=-1)),
    }


def _normalised_slopes(spectra):
    return savgol_filter(preprocessing.scale(np.asarray(spectra), axis=1), window_length=11, polyorder=2, deriv=1)


def chemometric(X):
    """PLS and ridge, on the raw spectra and on their slopes after the standard normal variate."""
    folds = KFold(5, shuffle=True, random_state=0)
    pls = GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 25)}, cv=folds, scoring=BY_SQUARES)
    ridge = linear_model.RidgeCV(np.logspace(-9, 3, 25))
    slopes = preprocessing.FunctionTransformer(_normalised_slopes)
    return {
        "pls": pls,
        "ridge": ridge,
        "pls_snv_slope": make_pipeline(slopes, pls),
        "ridge_snv_slope": make_pipeline(slopes, ridge),
    }
