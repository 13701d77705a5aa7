# For `torchreid-occ finetune`, which fills in the model and the data.
data:
  transforms: [random_flip, color_jitter, partial_crop, obstacles]

sampler:
  train_sampler: MultiBranchSampler

loss:
  name: triplet
  triplet: {form: contrastive, weight_x: 0}  # a small set gives too few steps to learn a new classifier

train:
  optim: adamw
  lr: 1e-4
  layer_decay: 0.8
  weight_decay: 0.05
  max_epoch: 5
  batch_size: 32
  lr_scheduler: warmup_cosine
  warmup_share: 0.1

test:
  batch_size: 64
