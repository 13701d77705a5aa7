# Our recipe, sized for about half an hour on two CPU cores with bf16. docs/results.md has its scores.
model:
  name: vit_small
  options: {drop_path: 0, cosine_scale: 20}

data:
  sources: [market1501]
  targets: [market1501]
  height: 192
  width: 96
  early_size: [128, 64]
  early_share: 0.8
  transforms: [random_flip, color_jitter, partial_crop, obstacles]
  save_dir: log/quick_market

sampler:
  train_sampler: MultiBranchSampler
  spread_cameras: True

loss:
  name: triplet
  softmax: {label_smooth: False, margin: 3}
  triplet: {form: contrastive, weight_t: 1, weight_x: 1}

train:
  optim: adamw
  lr: 6e-4
  new_lr_mult: 5
  layer_decay: 0.8
  weight_decay: 0.05
  max_epoch: 10
  batch_size: 64
  lr_scheduler: warmup_cosine
  warmup_share: 0.07

test:
  batch_size: 64
