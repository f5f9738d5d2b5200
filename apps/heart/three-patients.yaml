model_dir: ../../runs/heart/three-patients
data:
  images: ../../data/heart/images/{case}.nii.gz
  labels: ../../data/heart/few/{case}.nii.gz
  classes: {right ventricle: 1, myocardium: 2, left ventricle: 3}
  patient: ^(.+)_frame
  unlabelled: use # The scans that have no file in few/.
  validation: [patient002_frame01, patient002_frame12]
training:
  time: 10m
