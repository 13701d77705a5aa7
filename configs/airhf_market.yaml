# AIRHF-Net's full recipe, as we read the paper (docs/papers.md). The model's options default to the paper's.
model:
  name: airhf_vit_base

data:
  sources: [market1501]
  targets: [market1501]
  height: 256
  width: 128
  transforms: [random_flip, pad_crop, odas]
  save_dir: log/airhf_market

sampler:
  train_sampler: RandomIdentitySampler
  num_instances: 4

loss:
  name: triplet
  softmax:
    label_smooth: False
  triplet:
    margin: 0.3
    weight_t: 1
    weight_x: 1

train:
  optim: sgd
  lr: 0.008
  weight_decay: 1e-4
  max_epoch: 160
  batch_size: 32
  lr_scheduler: warmup_cosine
  warmup_share: 0.03125  # 5 of 160 epochs

test:
  batch_size: 64
