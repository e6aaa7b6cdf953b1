"""One lab value in ten is wrong. The default fit notices, and says which."""

import numpy as np

from elmfast import KernelELMRegressor
from elmfast.datasets import add_outliers, make_sinc

X, clean = make_sinc(300, random_state=0)
y, is_outlier = add_outliers(clean, 0.1, random_state=0)
X_test, truth = make_sinc(1000, snr=None, random_state=1)

robust = KernelELMRegressor(random_state=0).fit(X, y)
plain = KernelELMRegressor(loss="squared", random_state=0).fit(X, y)

errors = {model.loss_: np.sqrt(np.mean((model.predict(X_test) - truth) ** 2)) for model in (robust, plain)}
for loss, error in errors.items():
    print(f"{loss:12} RMSE {error:.4f}")

doubted = robust.robust_weights_ < 0.1
print(f"{doubted.sum()} rows doubted; {(doubted & is_outlier).sum()} of the {is_outlier.sum()} outliers among them")
