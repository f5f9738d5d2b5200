"""Segment a scan with a model from `net_segment export`, without segnet or PyTorch.

    python segment.py MODEL.onnx MASK SCAN...

Give one scan for each of the model's channels. It needs NumPy, SimpleITK and ONNX Runtime.
Arrays are (channels, z, y, x); the model's metadata and SimpleITK count x, y, z.
"""

import argparse
import itertools
import json
import math
import sys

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
    probabilities = sliding_windows(session, image, model)
    indices, confidence = on_scan_grid(probabilities, scans[0].GetSize()[::-1])
    postprocess(indices, confidence, model)
    sitk.WriteImage(as_mask(indices, model["classes"], scans[0], files[0]), arguments.mask)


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
        if how["compress_above"]:
            return scaled.clip(0, 4) + np.log1p(np.maximum(scaled - 4, 0))
        return scaled.clip(0, 4)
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


def window_slices(size, side, overlap):
    """Evenly spread from one end to the other."""
    longest_step = max(int(side * (1 - overlap)), 1)
    count = math.ceil((size - side) / longest_step) + 1
    starts = [round(start) for start in np.linspace(0, size - side, count)]
    return [slice(start, start + side) for start in starts]


def gaussian_weights(window):
    """Sigma is an eighth of each side."""
    z, y, x = (np.exp(-32 * ((np.arange(side) + 0.5) / side - 0.5) ** 2) for side in window)
    return z[:, None, None] * y[:, None] * x


def sliding_windows(session, image, model):
    """The probability of each class. A scan smaller than the window is centred in zeros."""
    window, overlap = model["window_voxels"][::-1], model["inference"]["overlap"]
    spare = np.subtract(window, image.shape[1:]).clip(0)
    padding = [(count // 2, count - count // 2) for count in spare]
    padded = np.pad(image, [(0, 0), *padding])

    sides = zip(padded.shape[1:], window, strict=True)
    along_axes = [window_slices(size, side, overlap) for size, side in sides]
    weights = gaussian_weights(window)
    total = np.zeros((len(model["classes"]), *padded.shape[1:]), np.float32)
    for z, y, x in itertools.product(*along_axes):
        (logits,) = session.run(None, {"image": padded[None, :, z, y, x]})
        total[:, z, y, x] += softmax(logits[0]) * weights

    z, y, x = map(slice, spare // 2, spare // 2 + image.shape[1:])
    return (total / total.sum(axis=0))[:, z, y, x]


def logit(probability):
    return np.log(probability / (1 - probability))


def on_scan_grid(probabilities, shape):
    """Each voxel's class index, and the log-odds of that class, rounded as segnet keeps them."""
    logs = resized(np.log(probabilities.clip(1e-12)), shape, catmull_rom)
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


def far_and_unsure(pieces, confidence, sparse_labels):
    """The numbers of such pieces."""
    inside = pieces > 0
    sizes = np.bincount(pieces[inside])
    sums = np.bincount(pieces[inside], 1 / (1 + np.exp(-confidence[inside])))
    peaks = peak_logits(pieces, confidence)
    sure, share = (0.999, 0.7) if sparse_labels else (0.9, 0.4)
    kept = (peaks >= min(logit(sure), share * peaks.max())) | (sums >= 0.85 * sizes)
    kept[0] = False
    if not sparse_labels:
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
            for number in far_and_unsure(pieces, confidence, steps["sparse_labels"]):
                indices[pieces == number] = surrounding_class(indices, pieces == number)
    for index, name in present:
        holes = numbered_holes(indices, index)
        if name in steps["fill_holes"]:
            indices[holes > 0] = index
        elif name in steps["unsure_holes"]:
            least = min(logit(0.9), 0.4 * confidence[indices == index].max())
            is_unsure = peak_logits(holes, confidence) < least
            indices[(holes > 0) & is_unsure[holes]] = index


def as_mask(indices, classes, oriented_scan, file):
    """With the label values, on the grid of the scan's file."""
    values = np.array([own["value"] for own in classes], np.int32)
    if values.min() >= 0 and values.max() < 256:
        values = values.astype(np.uint8)
    mask = sitk.GetImageFromArray(values[indices])
    mask.CopyInformation(oriented_scan)
    mask = sitk.Resample(mask, in_3d(file), interpolator=sitk.sitkNearestNeighbor)
    return mask[:, :, 0] if file.GetDimension() == 2 else mask


if __name__ == "__main__":
    main()
