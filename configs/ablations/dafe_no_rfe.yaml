base: ../dafe_occduke.yaml
model:
  options: {rfe: False}
data:
  save_dir: log/dafe_no_rfe
