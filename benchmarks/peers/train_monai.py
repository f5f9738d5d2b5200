"""One run of a MONAI UNet."""

import warnings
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
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.peers.job import BATCH_SIZE, Job, speed_up, start, train_by_the_clock
from benchmarks.peers.monai_recipes import RECIPES, Recipe
from benchmarks.tasks import read_labels

RATE, WARM_UP, DECAY = 1e-3, 0.03, 0.7  # The last two are shares of the budget.
FLAT_BATCH_SIZE = 8
PAIR = ("image", "label")


def read_scan(path: str) -> sitk.Image:
    is_series = Path(path).is_dir()
    return sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if is_series else path
    )


def voxels(image: sitk.Image, recipe: Recipe) -> Tensor:
    """(volumes or slices, channels, *sides)."""
    values = torch.from_numpy(sitk.GetArrayFromImage(image).astype(np.float32))
    sides = image.GetSize()[: len(recipe.patch)][::-1]
    return values.reshape(-1, *sides, image.GetNumberOfComponentsPerPixel()).movedim(-1, 1)


def resized(values: Tensor, size: tuple[int, ...]) -> Tensor:
    return interpolate(values, size, mode="trilinear" if len(size) == 3 else "bilinear")


def preprocessed(scan: sitk.Image, recipe: Recipe) -> Tensor:
    image = voxels(scan, recipe)
    if recipe.spacing_mm:
        extent_mm = np.multiply(scan.GetSize(), scan.GetSpacing())[: len(recipe.patch)][::-1]
        image = resized(image, np.rint(extent_mm / recipe.spacing_mm).astype(int).tolist())
    if recipe.window:
        low, high = recipe.window
        return (image.clamp(low, high) - low) * (4 / (high - low))
    image = image.clamp(max=image.quantile(0.995))
    return (image - image.mean()) / image.std()


def training_samples(job: Job, name: str, recipe: Recipe) -> list[dict[str, Tensor]]:
    scan = read_scan(job.cases[name][0])
    label_map = read_labels(Path(job.cases[name][1]), scan)
    label_map = sitk.Resample(label_map, scan, sitk.Transform(), sitk.sitkNearestNeighbor)
    images = preprocessed(scan, recipe)
    labels = interpolate(voxels(label_map, recipe), images.shape[2:], mode="nearest-exact")
    labels = torch.searchsorted(torch.tensor([0.0, *job.values]), labels.contiguous()).float()
    pad, index = transforms.SpatialPadd(PAIR, recipe.patch), transforms.FgBgToIndicesd("label")
    pairs = zip(images, labels, strict=True)
    return [index(pad({"image": image, "label": label})) for image, label in pairs]


def augmentation(recipe: Recipe) -> transforms.Compose:
    """The crop comes first, which is MONAI's fastest order."""
    indices = {"fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"}
    dimensions = len(recipe.patch)
    return transforms.Compose(
        [
            transforms.RandCropByPosNegLabeld(PAIR, "label", recipe.patch, 3, 2, **indices),
            transforms.RandAffined(
                PAIR,
                recipe.patch,
                prob=0.5,
                rotate_range=(recipe.radians, 0, 0) if dimensions == 3 else recipe.radians,
                scale_range=(0.1, 0.15, 0.15)[-dimensions:],
                mode=("bilinear", "nearest"),
                padding_mode="zeros",
                cache_grid=True,
            ),
            transforms.RandFlipd(PAIR, prob=0.5 * recipe.flips, spatial_axis=dimensions - 1),
            transforms.RandScaleIntensityd("image", recipe.gain, prob=1),
            transforms.RandShiftIntensityd("image", 0.1, prob=1),
        ]
    )


def train(job: Job, recipe: Recipe) -> torch.nn.Module:
    samples = [own for name in job.training for own in training_samples(job, name, recipe)]
    dimensions, ends = len(recipe.patch), (len(samples[0]["image"]), len(job.values) + 1)
    network = UNet(dimensions, *ends, recipe.widths, recipe.strides, num_res_units=2, norm="batch")
    speed_up(network, dimensions)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    augment, random = augmentation(recipe), np.random.default_rng(job.seed)
    batch_size = BATCH_SIZE if dimensions == 3 else FLAT_BATCH_SIZE

    def step(progress: float) -> None:
        patches = [augment(samples[n])[0] for n in random.integers(len(samples), size=batch_size)]
        image, label = (torch.stack([patch[key] for patch in patches]) for key in PAIR)
        optimizer.param_groups[0]["lr"] = RATE * min(progress / WARM_UP, 1, (1 - progress) / DECAY)
        optimizer.zero_grad()
        loss(network(image), label).backward()
        optimizer.step()

    train_by_the_clock(job, step)
    return network.eval()


@torch.no_grad()
def segment(job: Job, name: str, recipe: Recipe, network: torch.nn.Module) -> sitk.Image:
    scan = read_scan(job.cases[name][0])
    logits = sliding_window_inference(
        preprocessed(scan, recipe), recipe.patch, 4, network, overlap=0.5, mode="gaussian"
    )
    shape = scan.GetSize()[::-1]
    probabilities = resized(torch.as_tensor(logits).softmax(1), shape[-len(recipe.patch) :])
    indices = probabilities.numpy().argmax(1).reshape(shape)
    labels = np.zeros(shape, np.uint8)
    for index, value in enumerate(job.values, start=1):
        found = indices == index
        if recipe.keeps_largest and found.any():
            pieces, _ = ndimage.label(found)
            found = pieces == np.bincount(pieces[found]).argmax()
        labels[found] = value
    mask = sitk.GetImageFromArray(labels)
    mask.CopyInformation(scan)
    return mask


def main() -> None:
    job = start()
    set_determinism(job.seed)
    set_track_meta(False)  # Plain tensors make the transforms faster.
    warnings.filterwarnings("ignore", "Num foregrounds")  # Some slices hold none.
    recipe = RECIPES[job.task]
    network = train(job, recipe)
    for name in job.held_out:
        sitk.WriteImage(segment(job, name, recipe, network), Path(job.masks) / f"{name}.nii.gz")


if __name__ == "__main__":
    main()
