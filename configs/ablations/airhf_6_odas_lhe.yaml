# Row 6 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
model:
  options: {alwie: False}
data:
  save_dir: log/airhf_6_odas_lhe
