# quick_market at ViT-Base size, for a GPU. The rate, drop path and length are estimates: it has not been run in full.
base: quick_market.yaml

model:
  name: vit_base
  options: {drop_path: 0.1, stride: 12}

data:
  height: 256
  width: 128
  early_size: [192, 96]
  early_share: 0.5
  transforms: [random_flip, color_jitter, pad_crop, partial_crop, obstacles]
  save_dir: log/best_market

train:
  lr: 3e-4
  new_lr_mult: 10
  max_epoch: 60
