# The keys that are set most often. docs/config.md lists them all.
model_dir: ../runs/annotated # Relative paths start at this file's folder.
seed: 0
device: auto # CUDA, else Apple's MPS, else the CPU.

data:
  images: # One pattern, or one for each channel. Masks lie on the first one's grid.
    t2: ../data/scans/{case}/t2.nii.gz
    adc: ../data/scans/{case}/adc.nii.gz
  labels: ../data/scans/{case}/zones.nii.gz
  classes: { inner: 1, outer: [2, 3] } # 2 and 3 are merged, and written as 2.
  validation: 0.2 # Of the patients. Or a list of cases, { folds: 5 }, or 0.
  spacing_mm: [1.6, 1.6, 3.6] # x, y, z: left-right, front-back, foot-head.

augmentation:
  rotation: { z: [-15, 15] } # Degrees, in the axial plane. [-15, 15] turns about every axis.
  scaling: [0.9, 1.1]
  flip: [x]

network:
  name: monai_dynunet
  args: { res_block: true } # Passed to the class.

training:
  time: 30m # Or steps: 2000. With both, whichever ends first.
  window_voxels: [64, 64, 16] # The patch size.
  batch_size: 2
  optimizer: { name: adamw, learning_rate: 1e-3 }
  loss: dice_ce
  save_every: 5m

inference:
  overlap: auto
  mirror: true # Test-time augmentation.
