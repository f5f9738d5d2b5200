"""A plan in words: its config keys as YAML that can be pasted, and the rest as comments."""

from collections.abc import Iterator
from dataclasses import replace

from segnet.config.values import as_yaml
from segnet.planning.schedule import expected_steps
from segnet.planning.sizes import cost_of
from segnet.runtime.devices import Device
from segnet.stored.plan import ModelPlan, Plan
from segnet.text import format_shape, join_some, plural

_CUTTING_SECONDS = 0.002  # For each patch, in Python, so more threads do not shorten it.


def plan_as_yaml(plan: Plan) -> str:
    lines = ["# The plan. Any of its keys can be set in the config."]
    sections = [decision.key.partition(".")[0] for decision in plan.decisions]
    above: list[str] = []
    for decision in sorted(plan.decisions, key=lambda d: sections.index(d.key.partition(".")[0])):
        *parents, name = decision.key.split(".")
        for depth, parent in enumerate(parents):
            if above[: depth + 1] != parents[: depth + 1]:
                lines.append(f"{'  ' * depth}{parent}:")
        lines.append(f"{'  ' * len(parents)}{name}: {as_yaml(decision.value)}  # {decision.reason}")
        above = parents
    patches = plan.patches
    lines.append(
        f"# A step takes {plural(patches.batch_size, 'patch')} of {format_shape(patches.voxels)} "
        f"voxels, by {patches.sampling} sampling, and the loss is {plan.loss}."
    )
    if plan.regions:
        lines.append(f"# The loss is taken over these, one by one: {join_some(plan.regions, 30)}.")
    if patches.least_share:
        lines.append("# Some class is in few cases, so these are drawn more often.")
    if how := plan.self_training:
        lines.append(
            f"# The model labels the unlabelled or sparse scans {plural(len(how.rounds), 'time')}, "
            f"and from the first time on they give {how.share:.0%} of the patches."
        )
    lines += [f"# {line}" for line in _postprocessing(plan.model)]
    if plan.model.network.name == "unet":
        levels = plan.model.network.levels
        blocks = sum(level.blocks for level in levels)
        residual = f", and {plural(blocks, 'residual block')}" if blocks else ""
        lines += [
            f"# The U-Net's levels have {join_some(own.width for own in levels)} features"
            f"{residual}.",
            f"# A step takes about {max(plan.schedule.expected_gib, 0.1):g} GiB of memory.",
        ]
    return "\n".join(lines)


def describe_pace(plan: Plan, timed: Device, steps: int | None, seconds: float) -> str:
    """No part of the plan, since it rests on the device's speed at this moment."""
    model, patches = plan.model, plan.patches
    channels, classes = sum(model.channels.values()), len(model.classes)
    cost = cost_of(model.network.levels, patches.voxels, patches.batch_size, channels, classes)
    if timed.where.type == "cpu":
        cutting = patches.batch_size * _CUTTING_SECONDS * timed.throughput
        cost = replace(cost, operations=cost.operations + cutting)
    expected = plural(expected_steps(cost, timed, steps, seconds), "step")
    if model.network.name == "unet":
        return f"# Expect about {expected}."
    return f"# The default U-Net would take about {expected}; a heavier network takes fewer."


def describe_model(model: ModelPlan) -> Iterator[str]:
    how = model.preprocessing
    channels = (f"{name} ({n} channels)" if n > 1 else name for name, n in model.channels.items())
    spacing = f"{format_shape(how.spacing_mm)} mm" if how.spacing_mm else "each scan's own spacing"
    axes = "each scan's stored axes" if how.orientation == "file" else how.orientation
    yield f"Takes: {join_some(channels, 100)}"
    yield "Gives: " + ", ".join(f"{value} = {name}" for name, (value, *_) in model.classes.items())
    if model.layers:
        groups = "; ".join(map(", ".join, model.layers))
        yield f"Classes overlap, except inside each of these groups: {groups}"
    patch = format_shape(model.window_voxels)
    yield f"Works at: {spacing}, in {axes}, on patches of {patch} voxels"
    yield f"Normalisation: {as_yaml(how.normalisation.model_dump(mode='json', exclude_none=True))}"
    yield f"Network: {model.network.name}"
    yield f"Inference: {as_yaml(model.inference.model_dump(exclude_none=True))}"
    yield from _postprocessing(model)


def _postprocessing(model: ModelPlan) -> Iterator[str]:
    """What is done where no key of `inference` says otherwise."""
    pieces = "Post-processing removes far pieces that the network is unsure of"
    if model.inference.largest_component is None and model.sparse_labels:
        yield f"{pieces}, since the labels are sparse."
    elif model.inference.largest_component is None and model.single_pieces:
        yield f"{pieces}, in classes that were always one piece: {join_some(model.single_pieces)}."
    if model.inference.fill_holes is None and model.solid:
        holes = "Post-processing fills holes that the network is unsure of"
        yield f"{holes}, in classes that never had one: {join_some(model.solid)}."
