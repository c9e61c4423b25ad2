"""What an exported policy must be like."""

from pathlib import Path

import onnx

PATH = Path("policy.onnx")

# Each of these is in the table "Supported ONNX operators" of the manual of Unity's Sentis.
UNITY_OPERATORS = """
    Abs Add And ArgMax Cast Clip Concat Constant ConstantOfShape Conv Div Equal Exp Expand Flatten
    Gather GatherElements Gemm Greater GreaterOrEqual Identity IsNaN Less LessOrEqual Log MatMul Max
    Min Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape
    Round ScatterElements Shape Sigmoid Sign Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose
    Unsqueeze Where
"""


def assert_suits_unity(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 15)]
    assert {node.op_type for node in model.graph.node} <= set(UNITY_OPERATORS.split())
