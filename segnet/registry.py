"""The networks and losses that a config can name. To add one, write it and give it a row here.

Rows name their code by its import path, so that a config is checked without the wait for torch.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class NetworkSpec:
    """`path` is a torch module's class. docs/config.md says which arguments segnet fills in."""

    path: str
    from_levels: str | None = None  # A function from the planned U-Net levels to more arguments.
    multiple: int | None = 1  # Of each side of a patch. None: the product of the levels' strides.
    takes_flat_axes: bool = False  # Its argument `flat` says which sides of the patch are 1.
    margin: int = 0  # The most voxels at each end of a side that get no logits.
    least_side: int = 1  # Of a side that is not 1.
    only_2d: bool = False
    # No layer looks at a whole patch, as instance norm does, so inference may take larger windows.
    local: bool = False


@dataclass(frozen=True)
class LossSpec:
    """`path` is a function of prediction, truth and weight; see `segnet/model/losses.py`."""

    path: str
    takes: Literal["probabilities", "log_probabilities"] = "probabilities"
    softmax_optional: bool = False  # It allows `training.softmax: false`.
    max_classes: int | None = None
    smoothed: bool = False  # It takes the plan's `smoothing`.


_MONAI, _LEVELS = "monai.networks.nets", "segnet.model.level_arguments"
_NIFTYNET = "segnet.model.niftynet"


def _niftynet(
    path: str, multiple: int = 1, margin: int = 0, least_side: int = 1, only_2d: bool = False
) -> NetworkSpec:
    return NetworkSpec(f"{_NIFTYNET}.{path}", None, multiple, True, margin, least_side, only_2d)


NETWORKS = {
    "unet": NetworkSpec("segnet.model.unet.LeanUNet", f"{_LEVELS}.lean_unet", local=True),
    "monai_unet": NetworkSpec(f"{_MONAI}.UNet", f"{_LEVELS}.monai_unet", multiple=None),
    "monai_dynunet": NetworkSpec(f"{_MONAI}.DynUNet", f"{_LEVELS}.monai_dynunet", multiple=None),
    "monai_segresnet": NetworkSpec(f"{_MONAI}.SegResNet", multiple=8),
    "monai_vnet": NetworkSpec(f"{_MONAI}.VNet", multiple=16),
    "monai_highresnet": NetworkSpec(f"{_MONAI}.HighResNet"),
    "monai_attentionunet": NetworkSpec(
        f"{_MONAI}.AttentionUnet", f"{_LEVELS}.channels_and_strides", multiple=None
    ),
    "niftynet_toynet": _niftynet("highres.ToyNet"),
    "niftynet_highres3dnet": _niftynet("highres.HighRes3DNet"),
    "niftynet_highres3dnet_small": _niftynet("highres.HighRes3DNetSmall", multiple=2),
    "niftynet_highres3dnet_large": _niftynet("highres.HighRes3DNetLarge"),
    "niftynet_dense_vnet": _niftynet("dense_vnet.DenseVNet", multiple=8),
    "niftynet_unet": _niftynet("published_unets.UNet3D", multiple=8),
    "niftynet_unet_2d": _niftynet(
        "published_unets.UNet2D", margin=92, least_side=188, only_2d=True
    ),
    "niftynet_nonewnet": _niftynet("published_unets.NoNewNet", multiple=16),
    "niftynet_vnet": _niftynet("published_unets.VNet", multiple=16),
    "niftynet_deepmedic": _niftynet("deepmedic.DeepMedic", multiple=3, margin=24, least_side=51),
    "niftynet_scalenet": _niftynet("highres.ScaleNet"),
    "niftynet_holisticnet": _niftynet("highres.HolisticNet"),
}

_PER_PATCH = f"{_NIFTYNET}.losses"

LOSSES = {
    "dice": LossSpec("segnet.model.losses.dice", smoothed=True),
    "dice_ce": LossSpec("segnet.model.losses.dice_ce", takes="log_probabilities", smoothed=True),
    "cross_entropy": LossSpec(f"{_PER_PATCH}.cross_entropy", takes="log_probabilities"),
    "generalised_dice": LossSpec(f"{_PER_PATCH}.generalised_dice", softmax_optional=True),
    "tversky": LossSpec(f"{_PER_PATCH}.tversky", softmax_optional=True),
    "sensitivity_specificity": LossSpec(
        f"{_PER_PATCH}.sensitivity_specificity", softmax_optional=True
    ),
    "wasserstein_dice": LossSpec(
        f"{_PER_PATCH}.wasserstein_dice", softmax_optional=True, max_classes=5
    ),
    "volume_enforcement": LossSpec(f"{_PER_PATCH}.volume_enforcement", softmax_optional=True),
    "niftynet_dice": LossSpec(f"{_PER_PATCH}.squared_dice", softmax_optional=True),
    "niftynet_dice_ns": LossSpec(f"{_PER_PATCH}.plain_dice", softmax_optional=True),
    "niftynet_dice_ce": LossSpec(
        f"{_PER_PATCH}.cross_entropy_less_dice", takes="log_probabilities"
    ),
}
