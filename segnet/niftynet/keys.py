"""Every key that NiftyNet knows, by section; and those that segnet replaces or refuses."""

from collections.abc import Callable

from segnet.niftynet import values as v

INPUT = "an input section"
_NAMES = {
    INPUT: """path_to_search filename_contains filename_not_contains filename_removefromid csv_file
        spatial_window_size interp_order pixdim axcodes loader csv_data_file to_ohe""",
    "SYSTEM": """cuda_devices num_threads num_gpus model_dir dataset_split_file event_handler
        iteration_generator""",
    "NETWORK": """name activation_function batch_size smaller_final_batch_mode decay reg_type
        volume_padding_size volume_padding_mode volume_padding_to_size window_sampling queue_length
        normalisation histogram_ref_file norm_type cutoff whitening rgb_normalisation
        normalise_foreground_only foreground_type multimod_foreground_type weight_initializer
        bias_initializer weight_initializer_args bias_initializer_args keep_prob
        force_output_identity_resizing""",
    "TRAINING": """optimiser lr loss_type sample_per_volume starting_iter max_iter save_every_n
        max_checkpoints tensorboard_every_n validation_every_n validation_max_iter
        exclude_fraction_for_validation exclude_fraction_for_inference vars_to_restore
        vars_to_freeze patience early_stopping_mode random_flipping_axes scaling_percentage
        isotropic_scaling antialiasing rotation_angle rotation_angle_x rotation_angle_y
        rotation_angle_z do_elastic_deformation num_ctrl_points deformation_sigma
        proportion_to_deform bias_field_range bf_order""",
    "INFERENCE": """spatial_window_size inference_iter dataset_to_infer save_seg_dir output_postfix
        output_interp_order border fill_constant""",
    "EVALUATION": "evaluations save_csv_dir",
    "SEGMENTATION": """image label weight sampler inferred num_classes label_normalisation
        output_prob softmax evaluation_units do_mixup mixup_alpha mix_match min_sampling_ratio
        compulsory_labels rand_samples min_numb_labels proba_connect value""",
}
SECTIONS = {section: names.split() for section, names in _NAMES.items()}
OTHER_APPLICATIONS = ("REGRESSION", "CLASSIFICATION", "AUTOENCODER", "GAN", "REGISTRATION")

_LOADING, _BLENDING = "segnet's own loading", "segnet's blended windows"
REPLACED = {
    "loader": "segnet's own readers",
    "num_threads": _LOADING,
    "queue_length": _LOADING,
    "sample_per_volume": _LOADING,
    "border": _BLENDING,
    "fill_constant": _BLENDING,
    "smaller_final_batch_mode": _BLENDING,
    "tensorboard_every_n": "metrics.csv, or --set training.tensorboard=true",
}


def _is_given(text: str) -> bool:
    return text not in ("", "()", '""', "''")


# Whether a value asks for the feature, why it is refused, and what to do instead.
REFUSED: dict[str, tuple[Callable[[str], bool], str, str]] = {
    "do_mixup": (v.boolean, "segnet has no mixup", "set do_mixup = False."),
    "rgb_normalisation": (
        v.boolean,
        "segnet does not equalise colour pictures",
        "set rgb_normalisation = False, and whitening or normalisation = True instead.",
    ),
    "vars_to_restore": (
        _is_given,
        "segnet has no TensorFlow variables",
        "remove vars_to_restore; --set training.init_from=DIR starts from another segnet model.",
    ),
    "vars_to_freeze": (
        _is_given,
        "segnet has no TensorFlow variables",
        "remove vars_to_freeze; with training.init_from, --set training.freeze=[...] names layers.",
    ),
    "loader": (lambda text: text == "dummy", "segnet reads real files only", "remove loader."),
}


def keys_of(section: str) -> list[str]:
    return SECTIONS.get(section, SECTIONS[INPUT])


def all_names() -> list[str]:
    return [name for names in SECTIONS.values() for name in names]


# For segnet's keys and names that errors mention: what to write in an INI file.
INI_SPELLINGS = {
    "training.window_voxels": "training.window_voxels is spatial_window_size",
    "training.from_checkpoint": "training.from_checkpoint is starting_iter",
    "inference.checkpoint": "inference.checkpoint is inference_iter, and -1 is the newest",
    "data.num_classes": "label_normalisation = True gives each value a class",
    "generalised_dice": "generalised_dice is GDSC",
    "wasserstein_dice": "wasserstein_dice is WGDL",
    "--nproc-per-node": "num_gpus sets the number of ranks",
}
