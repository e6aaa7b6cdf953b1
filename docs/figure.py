"""Draw the README's figure: `python docs/figure.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from elmfast import FuzzyCRegressor, KernelELMRegressor, datasets, plot

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), dpi=100, layout="constrained")

X, clean = datasets.make_sinc(200, snr=14, random_state=0)
y, _ = datasets.add_outliers(clean, 0.15, size=2.5, random_state=0)
robust, grid = KernelELMRegressor().fit(X, y), np.linspace(-12, 12, 300)[:, None]
plot.rejected_rows(robust, y, x=X, ax=left)
left.plot(grid, robust.predict(grid), color="black", linewidth=1.2)
left.fill_between(grid[:, 0], *robust.predict_interval(grid), color="C0", alpha=0.2, linewidth=0, label="90% interval")
left.set(title="KernelELMRegressor() on wrong lab values", ylabel="y", xlim=(-12, 12))
left.legend(loc="upper right", fontsize="small")

X, y = datasets.make_crossing_curves(random_state=0)
plot.regimes(FuzzyCRegressor(degree=3, random_state=0).fit(X, y), X, y, ax=right)
right.set(title="FuzzyCRegressor(degree=3) on two regimes", xlabel="x", ylabel="y")

figure.canvas.draw()
picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
picture.quantize(64, Image.Quantize.FASTOCTREE).save(Path(__file__).with_suffix(".png"), optimize=True)
