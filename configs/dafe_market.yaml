# DAFE's full recipe, as we read the paper (docs/papers.md). The optimiser and schedule are AIRHF-Net's.
base: airhf_market.yaml

model:
  name: dafe_vit_base

data:
  transforms: [random_flip, color_jitter, paired_views]
  save_dir: log/dafe_market

sampler:
  train_sampler: MultiBranchSampler

loss:
  triplet:
    form: soft_triplet

train:
  max_epoch: 120
