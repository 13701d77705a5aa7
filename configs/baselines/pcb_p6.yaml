# torchreid's PCB, at the input size of its paper and with the ResNet-50's training settings.
base: resnet50.yaml
model:
  name: pcb_p6
data:
  height: 384
  save_dir: log/pcb_p6
train:
  open_layers: [conv5, classifier]
