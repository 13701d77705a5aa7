# torchreid's OSNet, with the settings of its own cosine config.
model:
  name: osnet_x1_0
data:
  save_dir: log/osnet_x1_0
train:
  optim: amsgrad
  lr: 0.0015
  max_epoch: 250
  batch_size: 64
  fixbase_epoch: 10
  lr_scheduler: cosine
