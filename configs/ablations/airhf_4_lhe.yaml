# Row 4 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
model:
  options: {alwie: False}
data:
  transforms: [random_flip, pad_crop]
  save_dir: log/airhf_4_lhe
