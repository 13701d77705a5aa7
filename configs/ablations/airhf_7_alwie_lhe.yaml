# Row 7 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
data:
  transforms: [random_flip, pad_crop]
  save_dir: log/airhf_7_alwie_lhe
