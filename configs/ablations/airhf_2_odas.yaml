# Row 2 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
model:
  options: {alwie: False, lhe: False}
data:
  save_dir: log/airhf_2_odas
