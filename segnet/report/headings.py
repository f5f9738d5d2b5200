"""What the metrics and subgroups are called in the page, the tables and the figures."""

from segnet.evaluation.study import Study
from segnet.evaluation.subgroups import Subgroup

# With their decimals.
COLUMNS = {
    "dice": ("Dice", 3),
    "hd95_mm": ("HD95, mm", 1),
    "assd_mm": ("ASSD, mm", 2),
    "hd95_voxels": ("HD95, voxels", 1),
    "assd_voxels": ("ASSD, voxels", 2),
    "surface_dice": ("Surface Dice", 3),
    "sensitivity": ("Sensitivity", 3),
    "precision": ("Precision", 3),
    "label_ml": ("Reference, ml", 2),
    "predicted_ml": ("Predicted, ml", 2),
    "label_voxels": ("Reference, voxels", 0),
    "predicted_voxels": ("Predicted, voxels", 0),
    "volume_difference_percent": ("Volume difference, %", 1),
    "promise12_score": ("PROMISE12-style score", 1),
}


def scored_metrics(study: Study) -> set[str]:
    return {"dice", *(metric for entry in study.entries for metric in entry.summary.metrics)}


def main_metrics(study: Study) -> list[str]:
    """Overlap, the worst of the outline, and its mean; in voxels only if none has millimetres."""
    scored = scored_metrics(study)
    unit = "mm" if "hd95_mm" in scored else "voxels"
    return [metric for metric in ("dice", f"hd95_{unit}", f"assd_{unit}") if metric in scored]


def subgroup_name(subgroup: Subgroup | None, study: Study) -> str:
    """Its column is left out where there is only one, unless it would then read as all cases."""
    if subgroup is None:
        return "All"
    is_clear = len(study.by) == 1 and subgroup.value.casefold() != "all"
    return subgroup.value if is_clear else str(subgroup)


def subgroups_heading(study: Study) -> str:
    return study.by[0] if len(study.by) == 1 else "Subgroup"
