base: ../dafe_occduke.yaml
data:
  transforms: [random_flip, color_jitter]
  save_dir: log/dafe_no_views
