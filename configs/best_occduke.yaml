base: best_market.yaml

data:
  sources: [occluded_duke]
  targets: [occluded_duke]
  save_dir: log/best_occduke
