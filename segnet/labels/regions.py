"""Learning regions, as nnU-Net does for nested structures such as those of BraTS.

The network keeps an output for each class, and a region's probability is the sum of its classes'.
So regions always nest as they should, and the masks hold classes.
"""

from segnet.errors import UserError
from segnet.labels.scheme import LabelScheme
from segnet.text import join_some


def learnt_regions(scheme: LabelScheme) -> dict[str, tuple[str, ...]]:
    """The scheme's regions, and each class that these leave out or cannot tell from an earlier."""
    if not scheme.regions:
        raise UserError(
            "training.targets is regions, and data.regions names none",
            remedy="list them, as in data.regions: {whole: [oedema, core]}, or take the key out.",
        )
    if scheme.layers:
        raise UserError(
            "training.targets is regions, but structures overlap, so that no class follows from "
            "the regions",
            details=[f"learnt apart from the rest: {join_some(own)}" for own in scheme.layers[1:]],
            remedy="take the key out, and each structure is learnt whole; or say in data.priority "
            "which wins.",
        )
    regions = {
        region: tuple(dict.fromkeys(scheme.named(name, "data.regions") for name in members))
        for region, members in scheme.regions.items()
    }
    first_in: dict[object, str] = {}
    for name in scheme.values:
        first_in.setdefault(tuple(name in own for own in regions.values()), name)
    return regions | {name: (name,) for name in scheme.values if name not in first_in.values()}
