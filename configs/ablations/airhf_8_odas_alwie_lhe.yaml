# Row 8 of AIRHF-Net's table 2.
base: ../airhf_occduke.yaml
data:
  save_dir: log/airhf_8_odas_alwie_lhe
