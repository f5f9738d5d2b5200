"""One run of a MONAI UNet for time-to-accuracy, set up by hand for each task."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai import transforms
from monai.data import set_track_meta
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.utils import set_determinism
from torch.nn.functional import interpolate

from benchmarks.peers.job import BATCH_SIZE, Job, speed_up, start, train_by_the_clock

RATE, WARM_UP, DECAY = 1e-3, 0.03, 0.7  # The last two are shares of the budget.
WIDTHS = (32, 64, 128, 256)
PAIR = ("image", "label")


@dataclass(frozen=True)
class Recipe:
    """Triples are z, y, x."""

    spacing_mm: tuple[float, ...]
    patch: tuple[int, ...]
    strides: tuple[int | tuple[int, ...], ...]


RECIPES = {
    "hippocampus": Recipe((1, 1, 1), (32, 40, 32), (2, 2, 2)),
    "promise12": Recipe((3.6, 1.6, 1.6), (16, 64, 64), ((1, 2, 2), 2, 2)),
}


def voxels(image: sitk.Image) -> torch.Tensor:
    return torch.from_numpy(sitk.GetArrayFromImage(image).astype(np.float32))[None, None]


def preprocessed(scan: sitk.Image, recipe: Recipe) -> torch.Tensor:
    """(1, 1, z, y, x) at the recipe's spacing, cut at the 99.5th percentile and standardised."""
    extent_mm = np.multiply(scan.GetSize(), scan.GetSpacing())[::-1]
    size = np.rint(extent_mm / recipe.spacing_mm).astype(int).tolist()
    image = interpolate(voxels(scan), size, mode="trilinear")
    image = image.clamp(max=image.quantile(0.995))
    return (image - image.mean()) / image.std()


def training_case(files: list[str], recipe: Recipe) -> dict[str, torch.Tensor]:
    image = preprocessed(sitk.ReadImage(files[0]), recipe)
    label = interpolate(voxels(sitk.ReadImage(files[1])), image.shape[2:], mode="nearest-exact")
    padded = transforms.SpatialPadd(PAIR, recipe.patch)({"image": image[0], "label": label[0]})
    return transforms.FgBgToIndicesd("label")(padded)


def augmentation(recipe: Recipe) -> transforms.Compose:
    """The crop comes first, which is MONAI's fastest order."""
    indices = {"fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"}
    return transforms.Compose(
        [
            transforms.RandCropByPosNegLabeld(PAIR, "label", recipe.patch, 3, 2, **indices),
            transforms.RandAffined(
                PAIR,
                recipe.patch,
                prob=0.5,
                rotate_range=(0.3, 0, 0),
                scale_range=(0.1, 0.15, 0.15),
                mode=("bilinear", "nearest"),
                padding_mode="zeros",
                cache_grid=True,
            ),
            transforms.RandFlipd(PAIR, prob=0.5, spatial_axis=2),
            transforms.RandScaleIntensityd("image", 0.1, prob=1),
            transforms.RandShiftIntensityd("image", 0.1, prob=1),
        ]
    )


def train(job: Job, recipe: Recipe) -> torch.nn.Module:
    cases = [training_case(job.cases[name], recipe) for name in job.training]
    network = UNet(3, 1, job.classes + 1, WIDTHS, recipe.strides, num_res_units=2, norm="batch")
    speed_up(network)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    augment, random = augmentation(recipe), np.random.default_rng(0)

    def step(progress: float) -> None:
        patches = [augment(cases[n])[0] for n in random.integers(len(cases), size=BATCH_SIZE)]
        image, label = (torch.stack([patch[key] for patch in patches]) for key in PAIR)
        optimizer.param_groups[0]["lr"] = RATE * min(progress / WARM_UP, 1, (1 - progress) / DECAY)
        optimizer.zero_grad()
        loss(network(image), label).backward()
        optimizer.step()

    train_by_the_clock(job, step)
    return network.eval()


@torch.no_grad()
def segment(job: Job, recipe: Recipe, network: torch.nn.Module) -> None:
    for name in job.held_out:
        scan = sitk.ReadImage(job.cases[name][0])
        logits = sliding_window_inference(
            preprocessed(scan, recipe), recipe.patch, 4, network, overlap=0.5, mode="gaussian"
        )
        probabilities = interpolate(logits.softmax(1), scan.GetSize()[::-1], mode="trilinear")
        mask = sitk.GetImageFromArray(probabilities[0].numpy().argmax(0).astype(np.uint8))
        mask.CopyInformation(scan)
        sitk.WriteImage(mask, Path(job.masks) / f"{name}.nii.gz")


if __name__ == "__main__":
    job = start()
    set_determinism(0)
    set_track_meta(False)  # Plain tensors make the transforms faster.
    segment(job, RECIPES[job.task], train(job, RECIPES[job.task]))
