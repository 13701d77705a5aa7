base: ../dafe_occduke.yaml
model:
  options: {resnet: False}
data:
  save_dir: log/dafe_no_resnet
