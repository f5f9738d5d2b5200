"""The planned levels of a U-Net, as each network's constructor takes them. MONAI counts z, y, x."""

from collections.abc import Sequence
from typing import Any

from segnet.stored.plan import Level


def lean_unet(levels: Sequence[Level]) -> dict[str, Any]:
    return {"levels": levels}


def channels_and_strides(levels: Sequence[Level]) -> dict[str, Any]:
    return {
        "channels": [level.width for level in levels],
        "strides": [level.stride[::-1] for level in levels[1:]],
    }


def monai_unet(levels: Sequence[Level]) -> dict[str, Any]:
    return channels_and_strides(levels) | {"num_res_units": 2}


def monai_dynunet(levels: Sequence[Level]) -> dict[str, Any]:
    unet = channels_and_strides(levels)
    return {
        "kernel_size": [level.kernel[::-1] for level in levels],
        "strides": [(1, 1, 1), *unet["strides"]],
        "upsample_kernel_size": unet["strides"],
        "filters": unet["channels"],
    }
