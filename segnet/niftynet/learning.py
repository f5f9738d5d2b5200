"""Translating the network, the loss, the optimiser, the schedule and the augmentation."""

from segnet.niftynet import values as v
from segnet.niftynet.paths import folder_of_module
from segnet.niftynet.translator import Translator
from segnet.registry import NETWORKS
from segnet.stored.plan import AXES

_NETWORKS = {name.removeprefix("niftynet_"): name for name in NETWORKS if "niftynet_" in name}
_MODULES = {"no_new_net": "nonewnet", "holistic_net": "holisticnet"}  # Where the names differ.
_WITH_DROPOUT = ("niftynet_dense_vnet", "niftynet_highres3dnet_large")
_ACTIVATIONS = "relu relu6 elu selu softplus softsign sigmoid tanh prelu leakyrelu"
LOSS_NAMES = {
    "Dice": "niftynet_dice",
    "Dice_NS": "niftynet_dice_ns",
    "CrossEntropy": "cross_entropy",
    "DicePlusXEnt": "niftynet_dice_ce",
    "GDSC": "generalised_dice",
    "Tversky": "tversky",
    "SensSpec": "sensitivity_specificity",
    "WGDL": "wasserstein_dice",
    "VolEnforcement": "volume_enforcement",
}
_OPTIMISERS = {name: name for name in ("adam", "momentum", "adagrad", "rmsprop")}
_OPTIMISERS |= {"gradientdescent": "gradient_descent", "nesterov": "sgd"}


def translate_network(work: Translator) -> str:
    """`work` is for [NETWORK]. Returns the native name."""
    if "name" not in work.ini.sections.get("NETWORK", {}):
        work.refuse("name", "it is missing", "name a network, such as dense_vnet.")
    name = work.get("name", _network, "auto")
    work.put("network.name", name, "name")
    if "." in name:
        work.put("network.folder", folder_of_module(name), "name")
    elif name != "niftynet_dense_vnet":  # In NiftyNet, that one always has ReLU.
        activation = work.get("activation_function", v.one_of(_ACTIVATIONS.split()), "relu")
        if activation != "relu":
            work.put("network.args.activation", activation, "activation_function")
    if name in _WITH_DROPOUT and (kept := work.get("keep_prob", _share, 1.0)) < 1:
        work.put("network.args.dropout", round(1 - kept, 12), "keep_prob")
    return name


def translate_training(work: Translator, network_name: str) -> None:
    """`work` is for [TRAINING]."""
    network = work.of("NETWORK")
    network.copy("training.batch_size", "batch_size", v.integer, 2)
    if network_name != "niftynet_dense_vnet":  # In NiftyNet, that one is never regularised.
        _regularisation(network)
    work.copy("training.optimizer.name", "optimiser", v.one_of(_OPTIMISERS), "adam")
    work.copy("training.optimizer.learning_rate", "lr", v.number, 0.01)
    work.put("training.schedule", "constant")
    work.put("training.averaging", 0)
    loss = work.get("loss_type", _loss, "niftynet_dice")
    work.put("training.loss", loss, "loss_type")
    if loss not in ("cross_entropy", "niftynet_dice_ce"):
        work.of("SEGMENTATION").copy("training.softmax", "softmax", v.boolean, True)
    _schedule(work)
    _geometric(work)
    _fields(work)


def _network(text: str) -> str:
    parts = text.split(".")
    if parts[0] == "niftynet" and len(parts) > 2:
        return v.one_of(_NETWORKS)(_MODULES.get(parts[-2], parts[-2]))
    return text if len(parts) > 1 else v.one_of(_NETWORKS)(text)


def _share(text: str) -> float:
    if not 0 < v.number(text) <= 1:
        raise ValueError("expected a number above 0, up to 1")
    return v.number(text)


def _loss(text: str) -> str:
    if "_Dense" in text:
        instead = text.replace("_Dense", "")
        raise ValueError(f"segnet has no losses for soft labels; with label maps, use {instead}")
    if "." in text:
        raise ValueError(f"segnet cannot run TensorFlow code; use one of {', '.join(LOSS_NAMES)}")
    return v.one_of(LOSS_NAMES)(text)


def _regularisation(network: Translator) -> None:
    if (decay := network.get("decay", v.number, 0.0)) <= 0:
        return
    kind = network.get("reg_type", str, "L2").lower()
    if kind in ("l1", "l2"):
        network.put(f"training.regularisation.{kind}", decay, "decay")
    else:
        network.warn("reg_type", "is neither L1 nor L2, so decay has no effect")


def _schedule(work: Translator) -> None:
    def period(text: str) -> int:
        return max(v.integer(text), 0)

    work.copy("training.steps", "max_iter", v.integer, 10000)
    work.copy("training.save_every", "save_every_n", period, 500)
    work.copy("training.keep_checkpoints", "max_checkpoints", lambda t: max(period(t), 2), 100)
    every = work.get("validation_every_n", period, 0)
    work.put("training.validate_every", every, "validation_every_n")
    if every:
        work.copy("training.validation_batches", "validation_max_iter", v.integer, 1)
    start = work.get("starting_iter", v.integer, 0)
    work.put("niftynet.must_resume", start < 0, "starting_iter")
    work.put("training.from_checkpoint", start if start > 0 else None, "starting_iter")
    for native, key in (
        ("data.validation", "validation"),
        ("niftynet.inference_share", "inference"),
    ):
        work.copy(native, f"exclude_fraction_for_{key}", lambda t: max(v.number(t), 0), 0)


def _range(work: Translator, key: str) -> list[float]:
    numbers: list[float] = work.get(key, v.numbers, [])
    if len(numbers) > 2:
        work.warn(key, "is a range, so only its first two numbers count")
    return numbers[:2]


def _geometric(work: Translator) -> None:
    def axes(text: str) -> object:
        if max(v.integers(text), default=0) > 2:
            raise ValueError("expected axes from 0 to 2, or -1 for none")
        return [AXES[number] for number in sorted(set(v.integers(text))) if number >= 0]

    work.copy("augmentation.flip", "random_flipping_axes", axes, [])
    factors = [round(1 + percent / 100, 12) for percent in _range(work, "scaling_percentage")]
    work.put("augmentation.scaling", factors or {}, "scaling_percentage")
    if factors:
        work.copy("augmentation.scale_axes_together", "isotropic_scaling", v.boolean, False)
    angles = _range(work, "rotation_angle")
    work.put("augmentation.rotation", angles or {}, "rotation_angle")
    for axis in () if angles else AXES:
        if own := _range(work, key := f"rotation_angle_{axis}"):
            work.put(f"augmentation.rotation.{axis}", own, key)
            if axis != "y" and any(own):
                work.note(key, f"turns about axis {AXES.index(axis)}; NiftyNet swaps _x and _z")
    work.put("augmentation.probability", 1)
    work.put("augmentation.strength", 0)
    work.put("augmentation.intensity_scale", [1, 1])
    work.put("augmentation.intensity_shift", [0, 0])


def _fields(work: Translator) -> None:
    if work.get("do_elastic_deformation", v.boolean, False):
        native = "augmentation.elastic"
        work.copy(f"{native}.cells", "num_ctrl_points", lambda t: max(v.integer(t), 2), 4)
        work.copy(f"{native}.sigma_voxels", "deformation_sigma", lambda t: max(v.number(t), 1), 15)
        work.copy(f"{native}.probability", "proportion_to_deform", v.number, 0.5)
    if coefficients := _range(work, "bias_field_range"):
        work.put("augmentation.bias_field.coefficients", coefficients, "bias_field_range")
        work.copy("augmentation.bias_field.order", "bf_order", v.integer, 3)
