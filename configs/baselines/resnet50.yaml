# torchreid's ResNet-50, with the training settings of its own r50 configs.
model:
  name: resnet50
data:
  save_dir: log/resnet50
train:
  optim: amsgrad
  max_epoch: 60
  fixbase_epoch: 5
