"""Writes to a folder a small model in each form that ONNX Runtime's tools quantize to, as FORM.onnx, and what that was
made from, as FORM.floats.onnx. Each has an input for ort.py."""
import logging
import pathlib
import sys

import numpy
from onnxruntime import quantization as q
from onnxruntime.quantization import matmul_bnb4_quantizer, matmul_nbits_quantizer
from safetensors.numpy import save_file

import onnx
from onnx import helper, numpy_helper

random = numpy.random.default_rng(1)
logging.disable(logging.WARNING)


def normal(*shape, scale=1.0):
    return (scale * random.standard_normal(shape)).astype("float32")


def model(draw, weights, *nodes, opset=21):
    """A node is its text, as in "y = Relu x", and then perhaps its attributes."""
    made = []
    for text, *attributes in nodes:
        outputs, rest = text.split(" = ")
        op, *inputs = rest.split()
        made.append(helper.make_node(op, inputs, outputs.split(), outputs, **dict(*attributes)))
    x = draw()
    graph = helper.make_graph(
        made, "test", [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()])
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), draw


def convolutional(opset=21):
    return model(
        lambda: normal(2, 3, 12, 12),
        {"w1": normal(16, 3, 3, 3, scale=0.2), "b1": normal(16), "w2": normal(16, 1, 3, 3, scale=0.3),
         "w3": normal(16, 8, 3, 3, scale=0.1), "w4": normal(40, 32, 1, 1, scale=0.2), "w5": normal(33, 40, scale=0.2),
         "b5": normal(33)},
        ("a = Conv x w1 b1", {"pads": [1] * 4}), ("b = Relu a",),
        ("c = MaxPool b", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("d = Conv c w2", {"pads": [1] * 4, "group": 16}), ("e = Sigmoid d",), ("f = Mul e c",),
        ("g = Conv f w3", {"pads": [1] * 4, "group": 2}), ("h = Add g c",), ("i = LeakyRelu h", {"alpha": 0.1}),
        ("j = Concat i c", {"axis": 1}), ("k = AveragePool j", {"kernel_shape": [2, 2]}),
        ("l = Conv k w4", {"strides": [2, 2]}), ("m = GlobalAveragePool l",), ("n = Flatten m",),
        ("y = Gemm n w5 b5", {"transB": 1}), opset=opset)


def attending():
    return model(
        lambda: random.integers(50, size=(2, 9)),
        {"table": normal(50, 128), "w1": normal(128, 160, scale=0.1), "b1": normal(160),
         "w2": normal(160, 70, scale=0.1), "eighth": numpy.array(0.02, "float32")},
        ("a = Gather table x",), ("b = MatMul a w1",), ("c = Add b b1",), ("d = Transpose c", {"perm": [0, 2, 1]}),
        ("e = MatMul c d",), ("f = Mul e eighth",), ("g = Softmax f",), ("h = MatMul g c",), ("y = MatMul h w2",))


def recurrent():
    return model(
        lambda: normal(5, 1, 8),
        {"w": normal(2, 64, 8, scale=0.3), "r": normal(2, 64, 16, scale=0.3), "b": normal(2, 128, scale=0.1)},
        ("y = LSTM x w r b", {"hidden_size": 16, "direction": "bidirectional"}))


def fused():
    ours = {"domain": "com.microsoft"}
    return model(
        lambda: random.integers(50, size=(2, 9), dtype="int32"),
        {"words": normal(50, 32), "places": normal(9, 32), "kinds": normal(2, 32), "gamma": normal(32),
         "beta": normal(32), "w": normal(32, 96, scale=0.1), "b": normal(96), "kind": numpy.ones((2, 9), "int32")},
        ("a lengths = EmbedLayerNormalization x kind words places kinds gamma beta", ours),
        ("y = Attention a w b", {"num_heads": 4, **ours}))


class Samples(q.CalibrationDataReader):
    def __init__(self, draw):
        self.left = [{"x": draw()} for _ in range(4)]

    def get_next(self):
        return self.left.pop() if self.left else None


def dynamic(**options):
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    return lambda source, _, out: q.quantize_dynamic(source, out, extra_options=extra, **options)


def static(form, activations, weights, **options):
    return lambda source, draw, out: q.quantize_static(
        source, out, Samples(draw), q.QuantFormat[form], activation_type=q.QuantType[activations],
        weight_type=q.QuantType[weights], **options)


def blockwise(tool=matmul_nbits_quantizer.MatMulNBitsQuantizer, **options):
    def write(source, _, out):
        quantizer = tool(onnx.load(source), **options)
        quantizer.process()
        quantizer.model.save_model_to_file(str(out))
    return write


BOTH = ("MatMul", "Gather")
FORMS = {
    "dynamic-s8": (attending(), dynamic(reduce_range=True)),
    "dynamic-u8": (attending(), dynamic(weight_type=q.QuantType.QUInt8, per_channel=True)),
    "dynamic-conv": (convolutional(), dynamic(weight_type=q.QuantType.QUInt8)),
    "dynamic-lstm": (recurrent(), dynamic(per_channel=True, reduce_range=True)),
    "dynamic-fused": (fused(), dynamic(reduce_range=True)),
    "operator-u8": (convolutional(), static("QOperator", "QUInt8", "QUInt8")),
    "operator-s8": (convolutional(), static("QOperator", "QInt8", "QInt8", per_channel=True, reduce_range=True)),
    "operator-attention": (attending(), static("QOperator", "QUInt8", "QInt8", per_channel=True, reduce_range=True)),
    "qdq-s8": (convolutional(13), static("QDQ", "QInt8", "QInt8", per_channel=True, reduce_range=True)),
    "qdq-u8": (attending(), static("QDQ", "QUInt8", "QUInt8")),
    "qdq-s16": (convolutional(13), static("QDQ", "QInt16", "QInt16", extra_options={"UseQDQContribOps": True})),
    "qdq-u16": (attending(), static("QDQ", "QUInt16", "QInt8")),
    "qdq-s4": (convolutional(), static("QDQ", "QUInt8", "QInt4", per_channel=True)),
    "nbits-4": (attending(), blockwise(block_size=32, is_symmetric=True, op_types_to_quantize=BOTH)),
    "nbits-4-zeros": (attending(), blockwise(block_size=128, is_symmetric=False, op_types_to_quantize=BOTH)),
    "nbits-4-short": (attending(), blockwise(block_size=16, is_symmetric=False)),
    "nbits-8": (attending(), blockwise(bits=8, block_size=64, is_symmetric=False)),
    "nbits-2": (attending(), blockwise(bits=2, block_size=32, is_symmetric=True)),
    "nbits-rounding": (attending(), blockwise(block_size=32, is_symmetric=True, accuracy_level=4)),
    "nbits-qdq-s4": (attending(), blockwise(block_size=32, is_symmetric=True, quant_format=q.QuantFormat.QDQ)),
    "nbits-qdq-u4": (attending(), blockwise(block_size=64, is_symmetric=False, quant_format=q.QuantFormat.QDQ)),
    "bnb-fp4": (attending(), blockwise(matmul_bnb4_quantizer.MatMulBnb4Quantizer, quant_type=0, block_size=64)),
    "bnb-nf4": (attending(), blockwise(matmul_bnb4_quantizer.MatMulBnb4Quantizer, quant_type=1, block_size=64)),
}

folder = pathlib.Path(sys.argv[1])
for name, ((floats, draw), quantize) in FORMS.items():
    source, given = folder / f"{name}.floats.onnx", {"x": draw()}
    onnx.save(floats, source)
    quantize(source, draw, folder / f"{name}.onnx")
    save_file(given, folder / f"{name}.0.in")
    save_file(given, folder / f"{name}.floats.0.in")
