# The plain ViT with random erasing, under the papers' recipe.
base: ../airhf_market.yaml
model:
  name: vit_base
data:
  transforms: [random_flip, pad_crop, random_erase]
  save_dir: log/vit_market
