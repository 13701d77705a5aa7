# For `torchreid-occ demo`, which draws the data and fills in its path.
base: airhf_market.yaml

model:
  name: airhf_vit_tiny

data:
  height: 128
  width: 64
  transforms: [random_flip, pad_crop, color_jitter, odas]

train:
  optim: adamw
  lr: 3e-4
  new_lr_mult: 5
  weight_decay: 0.05
  max_epoch: 10
  warmup_share: 0.15
