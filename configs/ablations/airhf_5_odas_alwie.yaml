# Row 5 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
model:
  options: {lhe: False}
data:
  save_dir: log/airhf_5_odas_alwie
