# The plain ViT on the same data as AIRHF-Net.
base: ../airhf_market.yaml
model:
  name: vit_base
data:
  save_dir: log/vit_odas
