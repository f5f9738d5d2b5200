"""Each function takes the JSON of one format to the next. It may change what it is given."""

from typing import Any, Literal

Fields = dict[str, Any]
Kind = Literal["model", "checkpoint"]

_LABEL_SHAPES = {"largest_component": "single_pieces", "fill_holes": "solid"}


def from_format_1(kind: Kind, fields: Fields) -> Fields:
    if kind == "checkpoint":
        plan = fields["run"]["plan"]
        _model_plan_from_1(plan["model"], plan["decisions"])
        gone = [f"inference.{key}" for key in _LABEL_SHAPES]
        plan["decisions"] = [made for made in plan["decisions"] if made["key"] not in gone]
        return fields
    # A zip has no decisions.
    decisions = fields["record"]["plan"]["decisions"] if "plan" in fields["record"] else None
    _model_plan_from_1(fields["model"], decisions)
    if decisions and not any(made["reason"] == "as in the first model" for made in decisions):
        fields["training_scans"] = len(fields["training_checksums"])
    return fields


def _model_plan_from_1(model: Fields, decisions: list[Fields] | None) -> None:
    """Format 1's planner turned on post-processing that removes true findings too.

    What it turned on now tells only what the labels showed. What a user asked for stays.
    """
    inference, names = model["inference"], list(model["classes"])[1:]
    planned = {made["key"]: made["value"] for made in decisions or ()}
    for key, shape in _LABEL_SHAPES.items():
        value = inference.get(key)
        by_planner = bool(value) if decisions is None else planned.get(f"inference.{key}") == value
        if by_planner:
            model[shape] = names if value is True else value or []
            inference[key] = None
    if seen := model.get("seen"):
        # Its planner took any negative values for CT, so only air tells.
        seen["modalities"] = ["ct" if most <= -500 else "mr" for _, most in seen["lows"]]
        # Pictures were read at 1 mm, or at the size of their print.
        one_slice = seen["extent_mm"][2] == seen["spacing_mm"][2] == [1, 1]
        seen["spacing_known"] = not (one_slice and seen["spacing_mm"][:2] == [[1, 1], [1, 1]])
