"""Trace a classifier, and serialize its verified graph with the metadata that its user needs."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch

from osr_bench.config.registry import COMPONENTS, resolve_component
from osr_bench.data.preprocessing import SubwordPreprocessor, TextPreprocessor
from osr_bench.deploy.artifact import Description, ModelArtifact, Tensors
from osr_bench.deploy.calibration import Calibration
from osr_bench.deploy.inference import NetworkRunner
from osr_bench.deploy.onnx_export.graph import (
    OUTPUT_NAMES,
    SCORER_INPUT_NAMES,
    DecisionGraph,
    create_example_inputs,
)
from osr_bench.deploy.onnx_export.verification import verify_model
from osr_bench.errors import InputError, format_list
from osr_bench.utils.extras import import_extra

log = logging.getLogger(__name__)

MODEL_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
NATIVE_SCORERS = [each.name for each in COMPONENTS if each.kind == "scorer" and each.name != "ood"]
OPSET_VERSION = 20
MAX_MODEL_BYTES = 2**31 - 2**24  # The limit of a protobuf message, less a margin for the nodes.
TRACED_BATCH_SIZE, VERIFIED_BATCH_SIZES = 2, (1, 5)


def check_onnx_support(description: Description) -> None:
    """Raise `InputError` if this classifier has no ONNX form, or the `onnx` extra is not installed."""
    if resolve_component("scorer", description.scorer.name).name not in NATIVE_SCORERS:
        raise InputError(
            f"The scorer {description.scorer.name} cannot be exported to ONNX. Only these built-in scorers "
            f"can, without their subclasses: {format_list(NATIVE_SCORERS, 50)}. Export without --onnx."
        )
    if isinstance(description.texts, TextPreprocessor):
        raise InputError(
            "A text model with a word vocabulary, such as model=gru, cannot be exported to ONNX, because its "
            "tokenizer needs osr_bench. Use model=transformers, or export without --onnx."
        )
    for package in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(package, "onnx")


def create_onnx_files(artifact: ModelArtifact, calibration: Calibration) -> dict[str, bytes]:
    """Return the content of the graph's file, and of a text model's tokenizer, by file name.

    Raises:
        InputError: If the classifier cannot be traced, or the graph disagrees with it.
    """
    description = artifact.description
    check_onnx_support(description)
    graph = _build_graph(artifact, calibration.threshold)
    traced_inputs, *verified_inputs = (
        create_example_inputs(description, graph.scorer.needs_logits, batch_size)
        for batch_size in (TRACED_BATCH_SIZE, *VERIFIED_BATCH_SIZES)
    )
    with _translate_exporter_errors():
        model = _trace_graph(graph, traced_inputs)
        verify_model(model.SerializeToString(), graph, verified_inputs)
    del model.graph.output[len(OUTPUT_NAMES) :]
    for key, value in _build_metadata(description, calibration).items():
        model.metadata_props.add(key=key, value=value)
    files = {MODEL_FILE: model.SerializeToString()}
    if isinstance(description.texts, SubwordPreprocessor):
        files[TOKENIZER_FILE] = _serialize_tokenizer(description.texts)
    if description.network and description.network.precision != "32-true":
        log.warning(
            f"The job ran in {description.network.precision}, and the ONNX graph is float32. Its scores "
            "differ by that rounding, so inputs near the threshold may get another decision. A job with "
            "trainer.precision=32 avoids this."
        )
    return files


def _build_graph(artifact: ModelArtifact, threshold: float) -> DecisionGraph:
    description, device, network = artifact.description.model_copy(), torch.device("cpu"), None
    if description.network:
        settings = {"precision": "32-true", "batch_size": max(VERIFIED_BATCH_SIZES)}
        description.network = description.network.model_copy(update=settings)
        network = NetworkRunner(ModelArtifact(description, artifact.parts), device)
    return DecisionGraph(network, artifact.create_scorer(device), threshold).eval()


@torch.no_grad()
def _trace_graph(graph: DecisionGraph, inputs: Tensors) -> Any:
    """Return the `onnx.ModelProto`."""
    graph(inputs)  # Fills the caches of constants, which would otherwise keep the tracer's fake tensors.
    axes = dict.fromkeys(inputs, ("batch", "length")[: 1 + ("input_ids" in inputs)])
    dynamic = {
        name: dict.fromkeys(range(len(names)), torch.export.Dim.DYNAMIC) for name, names in axes.items()
    }
    program = torch.onnx.export(
        torch.export.export(graph, (inputs,), dynamic_shapes=(dynamic,), strict=False),
        input_names=list(inputs),
        dynamic_shapes=({name: dict(enumerate(names)) for name, names in axes.items()},),
        output_names=[*OUTPUT_NAMES, *(SCORER_INPUT_NAMES if graph.network else ())],
        opset_version=OPSET_VERSION,
        dynamo=True,
        # The optimizer drops additions of tiny constants. onnxruntime folds constants when it loads a graph.
        optimize=False,
        verbose=False,
    )
    assert program is not None
    model: Any = program.model
    if (
        size := sum(value.const_value.nbytes for value in model.graph.initializers.values())
    ) > MAX_MODEL_BYTES:
        raise InputError(
            f"The network and the scorer have {size / 2**30:.1f} GiB, and one ONNX file holds 2 GiB at most. "
            "Export without --onnx."
        )
    passes = import_extra("onnx_ir.passes.common", "onnx")
    passes.RemoveUnusedNodesPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # The nodes' stack traces contain local paths.
    return program.model_proto


@contextmanager
def _translate_exporter_errors() -> Iterator[None]:
    """Also hides the exporter's warnings, which concern its own internals."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnx_ir", "onnxscript")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:500]
        raise InputError(
            f"This classifier cannot be exported to ONNX. Nothing was written. The cause: {cause}"
        ) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _build_metadata(description: Description, calibration: Calibration) -> dict[str, str]:
    metadata = {
        "classes": json.dumps(description.classes),
        "threshold": repr(calibration.threshold),
        "criterion": calibration.criterion,
        "scorer": description.scorer.name,
    }
    if description.network:
        metadata["job_precision"] = description.network.precision
    if description.images:
        metadata["crop"] = json.dumps(asdict(description.images.crop))
    return metadata


def _serialize_tokenizer(preprocessor: SubwordPreprocessor) -> bytes:
    tokenizer = import_extra("tokenizers", "transformers").Tokenizer.from_str(preprocessor.tokenizer)
    # The graph replaces every masked id with the model's own padding.
    tokenizer.enable_padding(direction="right", pad_id=0, pad_token=tokenizer.id_to_token(0) or "")
    return tokenizer.to_str().encode()
