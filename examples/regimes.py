"""A process that switches between two linear laws. Fuzzy c-regression finds both, and where each holds."""

import numpy as np
import pandas as pd

from elmfast import FuzzyCRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"temperature": rng.uniform(20, 40, 600), "feed": rng.uniform(0, 10, 600)})
hot, cold = 60 - 1.5 * X.temperature + 0.2 * X.feed, 5 + 0.5 * X.temperature + X.feed
y = np.where(X.temperature > 32, hot, cold) + rng.normal(0, 0.2, len(X))

model = FuzzyCRegressor(random_state=0).fit(X, y)

print(model.summary())
new_rows = pd.DataFrame({"temperature": [25.0, 38.0], "feed": [5.0, 5.0]})
print("predictions:", model.predict(new_rows).round(1))
print("memberships:", model.memberships(new_rows).round(2).tolist())
