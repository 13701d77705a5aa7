base: ../dafe_occduke.yaml
model:
  options: {daf: False}
data:
  save_dir: log/dafe_no_daf
