# PROMISE12, as `net_segment demo promise12` unpacks it at the top of the checkout.
model_dir: ../../runs/promise12

data:
  images: ../../data/PROMISE12/training_data/{case}.mhd
  labels: ../../data/PROMISE12/training_data/{case}_segmentation.mhd
  classes: { prostate: 1 }
  validation: 0.1
  trust_headers: false # The challenge pairs scans and label maps voxel by voxel.
  test:
    images: ../../data/PROMISE12/test_data/{case}.mhd
    labels: ../../data/PROMISE12/test_data/{case}_segmentation.mhd

training:
  time: 5m
