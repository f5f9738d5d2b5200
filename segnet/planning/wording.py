"""A plan in words: its config keys as YAML that can be pasted, and the rest as comments."""

from collections.abc import Iterator

from segnet.config.plan import ModelPlan, Plan
from segnet.config.values import as_yaml
from segnet.errors import counted, crossed, listed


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
    windows = plan.windows
    lines.append(
        f"# A step takes {counted(windows.batch_size, 'window')} of {crossed(windows.voxels)} "
        f"voxels, by {windows.sampling} sampling, and the loss is {plan.loss}."
    )
    if windows.least_share:
        lines.append("# Some class is in few cases, so these are drawn more often.")
    if plan.model.network.name == "unet":
        levels, pace = plan.model.network.levels, plan.pace
        blocks = sum(level.blocks for level in levels)
        lines += [
            f"# The U-Net's levels have {listed(own.width for own in levels)} features"
            + f", and {counted(blocks, 'residual block')}" * bool(blocks)
            + ".",
            f"# Expect about {counted(pace.expected_steps, 'step')}, which take about "
            f"{max(pace.expected_gib, 0.1):g} GiB of memory.",
        ]
    return "\n".join(lines)


def model_in_words(model: ModelPlan) -> Iterator[str]:
    how = model.preparation
    channels = (name + (f" ({n} channels)" * (n > 1)) for name, n in model.channels.items())
    spacing = f"{crossed(how.spacing_mm)} mm" if how.spacing_mm else "each scan's own spacing"
    axes = "each scan's stored axes" if how.orientation == "file" else how.orientation
    yield f"Takes: {listed(channels, 100)}"
    yield "Gives: " + ", ".join(f"{value} = {name}" for name, (value, *_) in model.classes.items())
    yield f"Works at: {spacing}, in {axes}, on windows of {crossed(model.window_voxels)} voxels"
    yield f"Normalisation: {as_yaml(how.normalisation.model_dump(mode='json', exclude_none=True))}"
    yield f"Network: {model.network.name}"
    yield f"Inference: {as_yaml(model.inference.model_dump())}"
