# Row 1 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
model:
  options: {alwie: False, lhe: False}
data:
  transforms: [random_flip, pad_crop]
  save_dir: log/airhf_1_baseline
