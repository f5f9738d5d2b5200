"""Networks as an ONNX graph, with all that another runtime must know in its metadata."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from segnet.errors import UserError, first_line, need_extra
from segnet.inference.postprocess import Postprocessing
from segnet.inference.windows import overlap_of, search_voxels
from segnet.labels.scheme import LabelScheme
from segnet.model.networks import is_built_in, stride_product
from segnet.stored.plan import ModelPlan
from segnet.version import __version__

FORMAT = 2  # Of the metadata.
_OPSET = 18
_TOLERANCE = 1e-3  # Of the largest logit. Rounding in float32 gives about a thousandth of this.
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)


class _Logits(nn.Module):
    """The main output alone. For folds, its logits are those of the mean probabilities."""

    def __init__(self, networks: Sequence[nn.Module], scheme: LabelScheme) -> None:
        super().__init__()
        self._encoding = scheme.encoding
        self.networks = nn.ModuleList(networks)

    def forward(self, image: Tensor) -> Tensor:
        outputs = (network(image) for network in self.networks)
        firsts = (out[0] if isinstance(out, list | tuple) else out for out in outputs)
        logits: list[Tensor] = [out[:, 0] if out.ndim == 6 else out for out in firsts]
        if len(logits) == 1:
            return logits[0]
        if not self._encoding.is_layered:
            return torch.stack([own.log_softmax(1) for own in logits]).logsumexp(dim=0)
        by_layer = zip(*map(self._encoding.split, logits), strict=True)
        logs = [torch.stack(own).log_softmax(2).logsumexp(dim=0) for own in by_layer]
        return self._encoding.joined_logits(logs, 1)


def need_onnx() -> None:
    need_extra("onnx", "exporting to ONNX", "onnx", "onnxruntime", "onnxscript")


def checked_onnx(
    networks: Sequence[nn.Module], plan: ModelPlan, steps: Postprocessing
) -> tuple[bytes, float]:
    """The file, and how far its logits are from PyTorch's, as a share of the largest."""
    import onnx

    whole = _Logits(networks, LabelScheme.of_model(plan)).eval()
    random = torch.Generator().manual_seed(0)
    shape = (sum(plan.channels.values()), *plan.window_voxels[::-1])
    image = torch.randn(max(_CHECKED_BATCHES), *shape, generator=random)
    with torch.no_grad():  # In one batch: torch's group norm refuses a single window of one voxel.
        expected = whole(image).numpy()
    if not np.isfinite(expected).all():
        raise FloatingPointError("the network gives logits that are not finite")
    example, free = _example(plan, random)
    with _blaming(plan):
        graph = _traced(whole, example, free)
        onnx.helper.set_model_props(graph, _metadata(plan, steps, expected.shape[:1:-1]))
        data: bytes = graph.SerializeToString()
        checks = [(image[:count], expected[:count]) for count in _CHECKED_BATCHES]
        if free:
            with torch.no_grad():
                checks.append((example[:1], whole(example[:1]).numpy()))
        pairs = zip(_run(data, [own for own, _ in checks]), checks, strict=True)
        error = float(np.max([_distance(theirs, own) for theirs, (_, own) in pairs]))
        if not error <= _TOLERANCE:
            raise ArithmeticError(f"ONNX Runtime's logits differ from PyTorch's by {error:.2%}")
    return data, error


def _example(plan: ModelPlan, random: torch.Generator) -> tuple[Tensor, list[int]]:
    """A batch to trace, and the dimensions that a search needs in any size.

    Those are odd at every level, so that the trace has the crop that odd sizes need.
    """
    sides, strides = plan.window_voxels[::-1], stride_product(plan.network.levels)[::-1]
    free = [n for n in range(3) if sides[n] > 1 and search_voxels(plan)]
    shape = [2 * strides[n] + 1 if n in free else sides[n] for n in range(3)]
    batch = torch.randn(_TRACED_BATCH, sum(plan.channels.values()), *shape, generator=random)
    return batch, [2 + n for n in free]


def _distance(theirs: Any, own: Any) -> float:
    if theirs.shape != own.shape:
        raise ArithmeticError(f"ONNX Runtime gives the shape {theirs.shape}, PyTorch {own.shape}")
    return float(np.abs(theirs - own).max() / max(np.abs(own).max(), 1e-6))


def _traced(network: nn.Module, example: Tensor, free: Sequence[int]) -> Any:
    with _quietly():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["image"],
            output_names=["scores"],
            dynamic_shapes=({0: "batch"} | {n: "zyx"[n - 2] for n in free},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    graph = program.model_proto  # type: ignore[union-attr]
    graph.producer_name, graph.producer_version = "segnet", __version__
    _without_notes(graph)
    return graph


def _without_notes(part: Any) -> None:
    """The exporter notes each node's stack trace, with the paths of this machine."""
    for field, value in part.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            part.ClearField(field.name)
        elif field.message_type and field.name != "initializer":
            for inner in [value] if hasattr(value, "ListFields") else value:
                _without_notes(inner)


def _metadata(
    plan: ModelPlan, steps: Postprocessing, scored_voxels: Sequence[int]
) -> dict[str, str]:
    """Lists stand for the plan's ordered tables, since not all readers of JSON keep an order."""
    told = plan.model_dump(
        mode="json", include={"preprocessing", "window_voxels", "mirror_axes", "inference"}
    )
    told["format"], told["scored_voxels"] = FORMAT, list(scored_voxels)
    told["inference"]["overlap"], told["search_voxels"] = overlap_of(plan), search_voxels(plan)
    told["postprocessing"] = asdict(steps)
    told["channels"] = [{"name": name, "count": count} for name, count in plan.channels.items()]
    told["classes"] = [{"name": name, "value": own[0]} for name, own in plan.classes.items()]
    told["layers"] = [own.indices for own in LabelScheme.of_model(plan).encoding.layers]
    return {key: json.dumps(value) for key, value in told.items()}


def _run(data: bytes, batches: Sequence[Tensor]) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    return [session.run(None, {"image": batch.numpy()})[0] for batch in batches]


@contextmanager
def _blaming(plan: ModelPlan) -> Iterator[None]:
    """If a built-in network fails to export, the fault is segnet's, and shows as such."""
    try:
        yield
    except Exception as error:
        if is_built_in(plan.network.name) or isinstance(error, MemoryError):
            raise
        raise UserError(
            f"{plan.network.name} cannot be exported to ONNX",
            details=[first_line(error.__cause__ or error)],
            remedy="keep its forward to what torch.onnx.export takes, with no branch on the "
            "voxels' values and nothing random; or export a .zip.",
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter tells of packages that it does not need, and of its own deprecated calls."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
