"""One run of nnU-Net for time-to-accuracy: its own 3D plan, trainer and predictor.

The batch is two, the schedule follows the clock, and no time goes to validation or checkpoints.
"""

import json
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import (
    nnUNetTrainerNoMirroring,
)
from nnunetv2.training.nnUNetTrainer.variants.optimizer.nnUNetTrainerAdam import (
    nnUNetTrainerVanillaAdam1en3,
)

from benchmarks.peers.job import BATCH_SIZE, Job, speed_up, start, train_by_the_clock

DATASET, CONFIGURATION, CPU = "Dataset001_Task", "3d_fullres", torch.device("cpu")


class ShortTrainer(nnUNetTrainerVanillaAdam1en3, nnUNetTrainerNoMirroring):
    """Two of nnU-Net's own variants, for runs of hundreds of steps and not of 250,000."""


def folder(job: Job, kind: str) -> Path:
    return Path(job.preprocessed) / kind / DATASET


def preprocess(job: Job) -> None:
    """Once for all folds and budgets, and from all cases, as is nnU-Net's way."""
    raw = folder(job, "raw")
    if (raw / "done").exists():
        return
    for part in ("imagesTr", "labelsTr"):
        (raw / part).mkdir(parents=True, exist_ok=True)
    for name, (scan, labels) in job.cases.items():
        sitk.WriteImage(sitk.ReadImage(scan), raw / f"imagesTr/{name}_0000.nii.gz")
        sitk.WriteImage(sitk.ReadImage(labels, sitk.sitkUInt8), raw / f"labelsTr/{name}.nii.gz")
    classes = {"background": 0} | {str(value): value for value in job.values}
    about = {"channel_names": {"0": "MRI"}, "labels": classes, "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps(about | {"numTraining": len(job.cases)}))
    planning.extract_fingerprint_dataset(1, num_processes=job.threads, verbose=False)
    _, plans = planning.plan_experiment_dataset(1)
    planning.preprocess_dataset(1, plans, [CONFIGURATION], [job.threads])
    (raw / "done").touch()


def train(job: Job) -> nnUNetTrainer:
    ready = folder(job, "preprocessed")
    plans, about = (
        json.loads((ready / f"{name}.json").read_text()) for name in ("nnUNetPlans", "dataset")
    )
    plans["configurations"][CONFIGURATION]["batch_size"] = BATCH_SIZE
    trainer = ShortTrainer(plans | {"continue_training": False}, CONFIGURATION, 0, about, CPU)
    trainer.do_split = lambda: (job.training, job.held_out)
    trainer.initialize()
    speed_up(trainer.network)
    batches, _ = trainer.get_dataloaders()

    def step(progress: float) -> None:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(batches))

    train_by_the_clock(job, step)
    return trainer


def segment(job: Job, trainer: nnUNetTrainer) -> None:
    trainer.set_deep_supervision_enabled(False)
    network, plans = trainer.network, trainer.plans_manager
    predictor = nnUNetPredictor(
        use_mirroring=False, perform_everything_on_device=False, device=CPU, allow_tqdm=False
    )
    predictor.manual_initialization(
        *(network, plans, trainer.configuration_manager, [network.state_dict()]),
        *(trainer.dataset_json, type(trainer).__name__, None),
    )
    reader = plans.image_reader_writer_class()
    for name in job.held_out:
        scan = reader.read_images([str(folder(job, "raw") / f"imagesTr/{name}_0000.nii.gz")])
        predictor.predict_single_npy_array(*scan, output_file_truncated=f"{job.masks}/{name}")


if __name__ == "__main__":
    job = start()
    np.random.seed(0)
    for kind in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{kind}"] = str(folder(job, kind).parent)
    preprocess(job)
    torch.set_num_threads(job.threads)  # The planner changes it.
    # Loading processes would only fight the network for its cores.
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    segment(job, train(job))
