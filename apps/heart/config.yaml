# ACDC, in data/heart/ at the top of the checkout. README.md has the official download's patterns.
model_dir: ../../runs/heart/default

data:
  images: ../../data/heart/images/{case}.nii.gz
  labels: ../../data/heart/labels/{case}.nii.gz
  classes: { right ventricle: 1, myocardium: 2, left ventricle: 3 }
  patient: ^(patient\d+) # Both frames of a patient stay in one fold, and count as one.
  validation: { folds: 5 }

training:
  time: 5m # For each fold.

evaluation:
  columns:
    # End-diastole is frame 1, and in patient090 frame 4. The other labelled frame is end-systole.
    phase: { ED: "frame0[14]$", ES: frame }
