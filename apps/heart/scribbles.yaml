model_dir: ../../runs/heart/scribbles
data:
  images: ../../data/heart/images/{case}.nii.gz
  labels: ../../data/heart/scribbles/{case}.nii.gz
  classes: {right ventricle: 1, myocardium: 2, left ventricle: 3}
  ignore_label: 4 # Not drawn. Strokes on the background have 0.
  patient: ^(.+)_frame
training:
  time: 10m
