"""Runs ONNX Runtime on each MODEL.onnx of a folder: MODEL.N.in becomes MODEL.N.out, or MODEL.N.error. The tensors
are in safetensors files."""
import json
import pathlib
import struct
import sys

import numpy
import onnxruntime

TYPES = {
    "F16": "float16", "F32": "float32", "F64": "float64", "I32": "int32", "I64": "int64", "U8": "uint8", "BOOL": "bool",
}


def read(path):
    data = path.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    return {
        name: numpy.frombuffer(data[start:][slice(*t["data_offsets"])], TYPES[t["dtype"]]).reshape(t["shape"])
        for name, t in json.loads(data[8:start]).items() if name != "__metadata__"
    }


def write(path, y):
    kind = {full: short for short, full in TYPES.items()}[y.dtype.name]
    header = json.dumps({"output": {"dtype": kind, "shape": y.shape, "data_offsets": [0, y.nbytes]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + y.tobytes())


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
# The higher levels round the inputs of more products than a model asks for.
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
for model in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session = None
    for given in model.parent.glob(model.stem + ".[0-9]*.in"):
        try:
            session = session or onnxruntime.InferenceSession(model, options)
            write(given.with_suffix(".out"), session.run(None, read(given))[0])
        except Exception as error:  # noqa: BLE001 - the runtime's errors share no other class
            given.with_suffix(".error").write_text(str(error))
