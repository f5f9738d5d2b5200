# The Decathlon's Task04, unpacked into data/ at the top of the checkout.
model_dir: ../../runs/hippocampus

data:
  images: ../../data/Task04_Hippocampus/imagesTr/{case}.nii.gz
  labels: ../../data/Task04_Hippocampus/labelsTr/{case}.nii.gz
  classes: { anterior: 1, posterior: 2 }
  regions: { hippocampus: [anterior, posterior] } # Scored too, but not trained on.
  validation: { folds: 5, fold: 0 } # By nnU-Net's rule.

training:
  time: 5m
