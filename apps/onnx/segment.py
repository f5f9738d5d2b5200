"""Segment a scan with a model from `net_segment export`, without segnet or PyTorch.

    python segment.py MODEL.onnx MASK SCAN...

Give one scan for each of the model's channels. It needs NumPy, SimpleITK and ONNX Runtime.
If the model's classes overlap, a MASK of out/a.nii.gz becomes out/a/CLASS.nii.gz, one for each.
Arrays are (channels, z, y, x); the model's metadata and SimpleITK count x, y, z.
"""

import argparse
import itertools
import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import SimpleITK as sitk

FORMAT = 2


def main():
    parser = argparse.ArgumentParser(description="Segment a scan with an exported segnet model.")
    parser.add_argument("model")
    parser.add_argument("mask")
    parser.add_argument("scans", nargs="+")
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model)
    metadata = session.get_modelmeta().custom_metadata_map
    model = {key: json.loads(text) for key, text in metadata.items()}
    check_model(model)

    files = [sitk.ReadImage(path) for path in arguments.scans]
    check_scans(files, model)
    scans = [oriented(file, model["preparation"]["orientation"]) for file in files]

    image = preprocess(scans, model["preparation"])
    layers = sliding_windows(session, image, model)
    least = 1e-12 if len(layers) == 1 else 1e-6
    for layer, probabilities in zip(model["layers"], layers, strict=True):
        classes = [model["classes"][index] for index in layer]
        indices, confidence = on_scan_grid(probabilities, scans[0].GetSize()[::-1], least)
        postprocess(indices, confidence, model | {"classes": classes})
        if len(layers) == 1:
            values = [own["value"] for own in classes]
            sitk.WriteImage(as_mask(indices, values, scans[0], files[0]), arguments.mask)
            continue
        for index, own in enumerate(classes[1:], start=1):
            mask = as_mask((indices == index).astype(np.uint8), [0, 1], scans[0], files[0])
            sitk.WriteImage(mask, file_of_class(Path(arguments.mask), own["name"]))


def check_model(model):
    if model["format"] != FORMAT:
        sys.exit(f"This script takes format {FORMAT}, and the model has {model['format']}.")
    preprocessing, options = model["preparation"], model["inference"]
    normalisation = preprocessing["normalisation"]
    foreground = (normalisation["foreground"], normalisation["combine_foregrounds"])
    unsupported = {
        "padding": preprocessing["padding"],
        "size_voxels": preprocessing["size_voxels"],
        "mirror": options["mirror"],
        "window_voxels": options["window_voxels"],
        "histogram": normalisation["histogram"],
        "foreground": normalisation["foreground"] and foreground != ("nonzero", "separate"),
        "scored_voxels": model["scored_voxels"] != model["window_voxels"],
    }
    if used := [name for name, value in unsupported.items() if value]:
        sys.exit(f"This script does not implement the model's {', '.join(used)}.")


def check_scans(files, model):
    counts = [file.GetNumberOfComponentsPerPixel() for file in files]
    if counts != [channel["count"] for channel in model["channels"]]:
        sys.exit(f"The model takes {model['channels']}.")
    for file in files:
        if file.GetDimension() > 3 or not file.IsSameImageGeometryAs(files[0], 1e-3, 1e-3):
            sys.exit("This script takes 2D or 3D scans on one grid.")
        if not np.isfinite(sitk.GetArrayViewFromImage(file)).all():
            sys.exit("This script takes no NaN or infinite voxels.")


# Preprocessing


def in_3d(file):
    return sitk.JoinSeries(file) if file.GetDimension() == 2 else file


def oriented(file, orientation):
    return in_3d(file) if orientation == "file" else sitk.DICOMOrient(in_3d(file), orientation)


def preprocess(scans, preprocessing):
    size = np.array(scans[0].GetSize())
    arrays = [sitk.GetArrayFromImage(scan).reshape(*size[::-1], -1) for scan in scans]
    image = np.moveaxis(np.concatenate(arrays, axis=-1, dtype=np.float32), -1, 0)
    if preprocessing["spacing_mm"]:
        voxels = size * scans[0].GetSpacing() / preprocessing["spacing_mm"]
        new_size = np.maximum(voxels + 0.51, 1).astype(int)  # Halves round up, as in segnet.
        image = resized(image, new_size[::-1], tent)
    how = preprocessing["normalisation"]
    channels = [normalised(channel, number, how) for number, channel in enumerate(image)]
    return np.array(channels, np.float32)


def normalised(channel, number, how):
    fixed = how["fixed"] or {}
    if str(number) in fixed:
        low, high = fixed[str(number)]
        scaled = (channel - low) * (4 / (high - low))
        above = np.log1p(np.maximum(scaled - 4, 0)) if how["compress_above"] else 0
        parts = (how["stretch"] or {}).get(str(number), [])
        stretched = sum(((channel - a) * (4 / (b - a))).clip(0, 4) for a, b in parts)
        return (scaled.clip(0, 4) + above + stretched) / (1 + len(parts))
    inside = np.ones(channel.shape, bool)
    if how["foreground"] and channel.any():
        inside = channel != 0
    if how["clip_percentiles"]:
        low, high = np.percentile(channel[inside], how["clip_percentiles"])
        if low < high:
            channel = channel.clip(low, high)
    if how["whiten"]:
        mean, deviation = channel[inside].mean(dtype=float), channel[inside].std(dtype=float)
        channel = (channel - mean) / (deviation or 1)
    return channel


def tent(distance):
    return np.maximum(1 - distance, 0)


def catmull_rom(distance):
    inner = 1.5 * distance**3 - 2.5 * distance**2 + 1
    outer = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return np.select([distance < 1, distance < 2], [inner, outer])


def resized(values, shape, kernel):
    """Edge to edge. When shrinking, the kernel widens so that every voxel counts."""
    for axis, new in enumerate(shape, start=1):
        old = values.shape[axis]
        step = old / new
        centres = (np.arange(new) + 0.5) * step - 0.5
        weights = kernel(abs(centres[:, None] - np.arange(old)) / max(step, 1))
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    return values


# Inference


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)


def window_slices(first, stop, side, longest_step):
    """Evenly spread from one end to the other."""
    count = math.ceil((stop - first - side) / longest_step) + 1
    starts = [first + round(start) for start in np.linspace(0, stop - first - side, count)]
    return [slice(start, start + side) for start in starts]


def windows_over(first, stop, window, steps):
    return list(itertools.product(*map(window_slices, first, stop, window, steps)))


def probabilities_in(session, image, box, model):
    """For each layer: those of the background, and of classes that exclude one another."""
    (logits,) = session.run(None, {"image": image[(None, slice(None), *box)]})
    return [softmax(logits[0, layer]) for layer in model["layers"]]


def rim_of(patch):
    return np.maximum(patch // 8, 2)


def with_room(start, stop, size, patch):
    """A box with a rim round it, and at least as large as a patch, inside the scan."""
    first, stop = np.maximum(start - rim_of(patch), 0), np.minimum(stop + rim_of(patch), size)
    length = np.maximum(stop - first, patch)
    first = ((first + stop - length) // 2).clip(0, size - length)
    return first, first + length


def search_windows(image, patch, most_voxels):
    """As few as the limit allows, and their size. They leave out any frame of one value."""
    shown = (image != image[:, :1, :1, :1]).any(axis=0)
    shown[0, 0, 0] = not shown.any()
    along = [np.flatnonzero(shown.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    start, last = np.transpose([own[[0, -1]] for own in along])
    first, stop = with_room(start, last + 1, np.array(shown.shape), patch)
    counts, shared = np.where(patch == 1, stop - first, 1), patch // 8
    while True:
        window = np.maximum(-(-(stop - first - shared) // counts) + shared, patch)
        if window.prod() <= most_voxels or (window == patch).all():
            return windows_over(first, stop, window, window - shared), window
        counts[np.argmax(window / patch)] += 1


def windows_on(suspects, patch, steps):
    """Centred on each piece, from the largest box down, unless earlier ones see it already."""
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(sitk.GetImageFromArray(numbered_pieces(suspects, corners_join=True)))
    boxes = [np.reshape(shapes.GetBoundingBox(n), (2, 3))[:, ::-1] for n in shapes.GetLabels()]
    boxes.sort(key=lambda box: (-box[1].prod(), *box.T.flat))
    size, rim, windows = np.array(suspects.shape), rim_of(patch), {}
    for start, sides in boxes:
        if not suspects[tuple(map(slice, start, start + sides))].any():
            continue
        first, stop = with_room(start, start + sides, size, patch)
        suspects[tuple(map(slice, first + rim * (first > 0), stop - rim * (stop < size)))] = False
        for box in windows_over(first, stop, patch, steps):
            windows[tuple(side.start for side in box)] = box
    return list(windows.values())


def counting_part(box, size, patch):
    """Outside it, the window adds next to nothing to a voxel's blend."""
    start, cut = np.array([side.start for side in box]), patch // 4 - rim_of(patch)
    first, stop = (start + cut * (start > 0)).clip(0), start + patch
    return tuple(map(slice, first, stop - cut * (stop < size)))


def chosen_windows(session, image, model):
    """All over the scan, or only where a search in large windows doubts the background."""
    size, patch = np.array(image.shape[1:]), np.array(model["window_voxels"][::-1])
    steps = np.maximum(patch * (1 - model["inference"]["overlap"]), 1).astype(int)
    everywhere = windows_over((0, 0, 0), size, patch, steps)
    if not model["search_voxels"]:
        return everywhere
    search, window = search_windows(image, patch, model["search_voxels"])
    if 2 * len(search) * window.prod() > len(everywhere) * patch.prod():
        return everywhere
    suspects = np.zeros(size, bool)
    for box in search:
        for probabilities in probabilities_in(session, image, box, model):
            suspects[box] |= probabilities[0] < 0.9
    usual = [box for box in everywhere if suspects[counting_part(box, size, patch)].any()]
    if 3 * len(usual) <= len(everywhere):
        return usual
    return min(everywhere, windows_on(suspects, patch, steps), key=len)


def gaussian_weights(window):
    """Sigma is an eighth of each side."""
    z, y, x = (np.exp(-32 * ((np.arange(side) + 0.5) / side - 0.5) ** 2) for side in window)
    return z[:, None, None] * y[:, None] * x


def sliding_windows(session, image, model):
    """The probabilities in each layer. A scan smaller than the window is centred in zeros."""
    window = model["window_voxels"][::-1]
    spare = np.subtract(window, image.shape[1:]).clip(0)
    padding = [(count // 2, count - count // 2) for count in spare]
    padded = np.pad(image, [(0, 0), *padding])

    weights = gaussian_weights(window)
    totals = [np.zeros((len(layer), *padded.shape[1:]), np.float32) for layer in model["layers"]]
    for total in totals:
        total[0] = 1e-30  # What no window covers is background.
    for z, y, x in chosen_windows(session, padded, model):
        found = probabilities_in(session, padded, (z, y, x), model)
        for total, probabilities in zip(totals, found, strict=True):
            total[:, z, y, x] += probabilities * weights

    z, y, x = map(slice, spare // 2, spare // 2 + image.shape[1:])
    return [(total / total.sum(axis=0))[:, z, y, x] for total in totals]


def logit(probability):
    return np.log(probability / (1 - probability))


def on_scan_grid(probabilities, shape, least=1e-12):
    """Each voxel's class index, and the log-odds of that class, rounded as segnet keeps them."""
    logs = resized(np.log(probabilities.clip(least)), shape, catmull_rom)
    best = softmax(logs).max(axis=0).clip(0.5, 1 - 1e-6)
    return logs.argmax(axis=0), np.round(logit(best) * 16) / 16


# Post-processing; see docs/postprocessing.md


def numbered_pieces(inside, corners_join):
    """0 outside, and from 1 up in order of falling size."""
    image = sitk.GetImageFromArray(inside.astype(np.uint8))
    pieces = sitk.RelabelComponent(sitk.ConnectedComponent(image, corners_join))
    return sitk.GetArrayFromImage(pieces)


def peak_logits(pieces, confidence):
    """By the piece's number."""
    peaks = np.zeros(pieces.max() + 1)
    np.maximum.at(peaks, pieces[pieces > 0], confidence[pieces > 0])
    return peaks


def far_and_unsure(pieces, confidence, strict):
    """The numbers of such pieces."""
    inside = pieces > 0
    sizes = np.bincount(pieces[inside])
    sums = np.bincount(pieces[inside], 1 / (1 + np.exp(-confidence[inside])))
    peaks = peak_logits(pieces, confidence)
    sure, share, mean = (0.999, 0.7, 0.93) if strict else (0.9, 0.4, 0.85)
    kept = (peaks >= min(logit(sure), share * peaks.max())) | (sums >= mean * sizes)
    kept[0] = False
    if not strict:
        kept |= sizes >= sizes[kept].max() / 2

    places = np.argwhere(kept[pieces])
    start, stop = places.min(axis=0), places.max(axis=0) + 1
    margin = 0.25 * (stop - start)
    places = np.argwhere(inside)
    is_far = ((places < start - margin) | (places + 1 > stop + margin)).any(axis=1)
    return [number for number in np.unique(pieces[inside][is_far]) if not kept[number]]


def surrounding_class(indices, piece):
    """The one class that touches a piece's faces, or else the background."""
    image = sitk.GetImageFromArray(piece.astype(np.uint8))
    grown = sitk.GetArrayFromImage(sitk.BinaryDilate(image, (1, 1, 1), sitk.sitkCross)) > 0
    around = np.unique(indices[grown & ~piece])
    return around[0] if len(around) == 1 else 0


def numbered_holes(indices, index):
    """The background that this class alone encloses."""
    gaps = numbered_pieces(indices != index, corners_join=False)
    gaps[np.isin(gaps, gaps[indices > 0])] = 0
    for axis, side in enumerate(gaps.shape):
        if side > 1:
            gaps[np.isin(gaps, gaps.take([0, -1], axis))] = 0
    return gaps


def postprocess(indices, confidence, model):
    steps = model["postprocessing"]
    names = [own["name"] for own in model["classes"]]
    present = [(index, names[index]) for index in np.unique(indices) if index > 0]
    for index, name in present:
        pieces = numbered_pieces(indices == index, corners_join=True)
        if name in steps["largest_component"]:
            indices[pieces > 1] = 0
        elif name in steps["unsure_pieces"]:
            for number in far_and_unsure(pieces, confidence, steps["strict"]):
                indices[pieces == number] = surrounding_class(indices, pieces == number)
    for index, name in present:
        holes = numbered_holes(indices, index)
        if name in steps["fill_holes"]:
            indices[holes > 0] = index
        elif name in steps["unsure_holes"]:
            least = min(logit(0.9), 0.4 * confidence[indices == index].max())
            is_unsure = peak_logits(holes, confidence) < least
            indices[(holes > 0) & is_unsure[holes]] = index


def as_mask(indices, values, oriented_scan, file):
    """With the label values, on the grid of the scan's file."""
    values = np.array(values, np.int32)
    if values.min() >= 0 and values.max() < 256:
        values = values.astype(np.uint8)
    mask = sitk.GetImageFromArray(values[indices])
    mask.CopyInformation(oriented_scan)
    mask = sitk.Resample(mask, in_3d(file), interpolator=sitk.sitkNearestNeighbor)
    return mask[:, :, 0] if file.GetDimension() == 2 else mask


def file_of_class(mask, name):
    """In a folder named like the mask. What no file's name may hold is spelt as in a URL."""
    extension = "".join(mask.suffixes[-2:]) if mask.suffix == ".gz" else mask.suffix
    folder = mask.with_name(mask.name.removesuffix(extension))
    folder.mkdir(exist_ok=True)
    unsafe = r'[\x00-\x1f<>:"/\\|?*{}]|^\.|%(?=[0-9A-F]{2})'
    return folder / (re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", name) + extension)


if __name__ == "__main__":
    main()
