model_dir: run
device: cpu
threads: 1
network:
  name: tests.hooked.Hooked
training:
  steps: 2
data:
  images: scans/{case}.nii.gz
  labels: scans/{case}_segmentation.nii.gz
  validation: [Case02]
