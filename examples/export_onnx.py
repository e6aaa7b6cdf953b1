"""Save a model for Python, and export it for a runtime that has no Python."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from sklearn.datasets import load_diabetes

import elmfast

X, y = load_diabetes(return_X_y=True, scaled=False)
model = elmfast.KernelELMRegressor(random_state=0).fit(X, y)

with tempfile.TemporaryDirectory() as folder:
    elmfast.save(model, Path(folder, "sensor.npz"))
    loaded = elmfast.load(Path(folder, "sensor.npz"))

    onnx.save(elmfast.to_onnx(loaded), Path(folder, "sensor.onnx"))
    session = onnxruntime.InferenceSession(Path(folder, "sensor.onnx"), providers=["CPUExecutionProvider"])

(predictions,) = session.run(["prediction"], {"X": X})  # raw units in and out
difference = np.abs(predictions - model.predict(X)).max()
print(f"onnxruntime differs from elmfast by at most {difference:.1e}")
