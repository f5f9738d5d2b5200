# A complete config. segnet chooses the rest from the scans, and prints what it chose.
model_dir: ../runs/minimal
data:
  images: ../data/scans/{case}.mhd
  labels: ../data/scans/{case}_segmentation.mhd
