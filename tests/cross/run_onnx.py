"""Run a graph with NumPy and onnxruntime alone, so that any version of them will do: `python run_onnx.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime


def run_graph(serialised, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"]).run(None, feeds)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    graph, feeds = (folder / "model.onnx").read_bytes(), dict(np.load(folder / "in.npz"))
    outputs = run_graph(graph, feeds)[-1]
    assert run_graph(graph, {name: rows[:0] for name, rows in feeds.items()})[-1].shape == outputs[:0].shape
    np.save(folder / "out.npy", outputs)
