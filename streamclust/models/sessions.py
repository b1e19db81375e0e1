"""Opening an ONNX model."""

import os
from pathlib import Path
from typing import Any


def open_session(path: Path) -> Any:
    """Return an ONNX Runtime session that runs on the calling thread alone, so it also survives a fork."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for each length of input
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
