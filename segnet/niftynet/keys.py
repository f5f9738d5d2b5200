"""Every key that NiftyNet knows, by section, and what segnet does with it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from segnet.niftynet import values as v

INPUT = "an input section"


@dataclass(frozen=True)
class Keys:
    honoured: str = ""
    no_effect: str = ""
    # Features that segnet lacks. Each test says whether a value leaves the feature off.
    lacking: dict[str, Callable[[str], bool]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.honoured.split(), *self.no_effect.split(), *self.lacking]


def _empty(text: str) -> bool:
    return text in ("", "()", '""')


def _false(text: str) -> bool:
    return not v.boolean(text)


def _zeros(text: str) -> bool:
    return not any(v.numbers(text))


SECTIONS = {
    INPUT: Keys(
        "path_to_search filename_contains filename_not_contains filename_removefromid "
        "spatial_window_size interp_order pixdim axcodes",
        "loader",
        {"csv_file": _empty, "csv_data_file": _empty, "to_ohe": _false},
    ),
    "SYSTEM": Keys(
        "model_dir num_gpus dataset_split_file",
        "num_threads event_handler iteration_generator",
        {"cuda_devices": lambda text: not re.search(r"\d", text)},
    ),
    "NETWORK": Keys(
        "name batch_size window_sampling normalisation histogram_ref_file norm_type cutoff "
        "whitening normalise_foreground_only foreground_type multimod_foreground_type",
        "activation_function queue_length smaller_final_batch_mode reg_type volume_padding_mode "
        "weight_initializer bias_initializer weight_initializer_args bias_initializer_args "
        "force_output_identity_resizing",
        {
            "decay": _zeros,
            "volume_padding_size": _zeros,
            "volume_padding_to_size": _zeros,
            "rgb_normalisation": _false,
            "keep_prob": lambda text: v.number(text) == 1,
        },
    ),
    "TRAINING": Keys(
        "optimiser lr loss_type starting_iter max_iter save_every_n max_checkpoints "
        "exclude_fraction_for_validation random_flipping_axes scaling_percentage "
        "isotropic_scaling rotation_angle",
        "sample_per_volume tensorboard_every_n validation_every_n validation_max_iter patience "
        "early_stopping_mode antialiasing num_ctrl_points deformation_sigma proportion_to_deform "
        "bias_field_range bf_order",
        {
            "exclude_fraction_for_inference": _zeros,
            "vars_to_restore": _empty,
            "vars_to_freeze": _empty,
            "rotation_angle_x": _zeros,
            "rotation_angle_y": _zeros,
            "rotation_angle_z": _zeros,
            "do_elastic_deformation": _false,
        },
    ),
    "INFERENCE": Keys(
        "save_seg_dir output_postfix output_interp_order",
        "spatial_window_size border fill_constant",
        {"inference_iter": lambda text: v.integer(text) < 0, "dataset_to_infer": _empty},
    ),
    "EVALUATION": Keys(no_effect="evaluations save_csv_dir"),
    "SEGMENTATION": Keys(
        "image label sampler num_classes label_normalisation",
        "inferred evaluation_units mixup_alpha mix_match min_sampling_ratio compulsory_labels "
        "rand_samples min_numb_labels proba_connect value",
        {"weight": _empty, "output_prob": _false, "softmax": v.boolean, "do_mixup": _false},
    ),
}


def keys_of(section: str) -> Keys:
    return SECTIONS.get(section, SECTIONS[INPUT])


def all_names() -> list[str]:
    return [name for keys in SECTIONS.values() for name in keys.names]
