"""Compare a graph's outputs in onnxruntime with the classifier's."""

from collections.abc import Iterable

import torch
from torch import Tensor

from osr_bench.deploy.artifact import Tensors
from osr_bench.deploy.onnx_export.graph import DecisionGraph, get_encoded_samples
from osr_bench.errors import InputError
from osr_bench.utils.extras import import_extra

NETWORK_TOLERANCE = 1e-3  # Relative to the largest output, in float32.
SCORE_TOLERANCE = 1e-6  # Relative and absolute, in float64.


def verify_model(model: bytes, graph: DecisionGraph, batches: Iterable[Tensors]) -> None:
    """Raise `InputError` unless the serialized `model` agrees with the network and scorer of `graph`.

    The two are checked separately, because a steep scorer amplifies the network's float32 rounding.
    """
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for inputs in batches:
        outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        label, score, accepted, *scorer_inputs = map(torch.from_numpy, outputs)
        if graph.network:
            references = graph.network(get_encoded_samples(inputs).numpy())
            for name, actual, reference in zip(
                ("features", "logits"), scorer_inputs, references, strict=True
            ):
                _check_output(name, actual, reference, 0, NETWORK_TOLERANCE * float(reference.abs().max()))
        expected = graph.scorer.predict(*(scorer_inputs or inputs.values()))
        _check_output("class_index", label, expected.label)
        _check_output("score", score, expected.score, SCORE_TOLERANCE, SCORE_TOLERANCE)
        _check_output("accepted", accepted, score >= graph.threshold)


def _check_output(name: str, actual: Tensor, expected: Tensor, rtol: float = 0, atol: float = 0) -> None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        problem = f"is {actual.dtype} {(*actual.shape,)}, expected {expected.dtype} {(*expected.shape,)}"
    elif (is_different := ~torch.isclose(actual.double(), expected.double(), rtol, atol)).any():
        problem = f"is {actual[is_different][0].item()}, expected {expected[is_different][0].item()}"
    else:
        return
    raise InputError(
        f"The ONNX graph disagrees with the classifier on an example input: `{name}` {problem}. "
        "Nothing was written. Export without --onnx."
    )
