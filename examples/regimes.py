"""A process that switches between two linear laws. Fuzzy c-regression finds both, and where each holds."""

import numpy as np

from elmfast import FuzzyCRegressor

rng = np.random.default_rng(0)
X = rng.uniform([20, 0], [40, 10], (600, 2))  # temperature, feed
is_hot = X[:, 0] > 32
y = np.where(is_hot, 60 - 1.5 * X[:, 0] + 0.2 * X[:, 1], 5 + 0.5 * X[:, 0] + X[:, 1]) + rng.normal(0, 0.2, len(X))

model = FuzzyCRegressor(n_models="auto", random_state=0).fit(X, y)

for intercept, (temperature, feed) in zip(model.intercept_, model.coef_, strict=True):
    print(f"y = {intercept:5.1f} {temperature:+.2f}·temperature {feed:+.2f}·feed")
new_rows = np.array([[25.0, 5.0], [38.0, 5.0]])
print("predictions:", model.predict(new_rows).round(1))
print("memberships:", model.memberships(new_rows).round(2).tolist())
