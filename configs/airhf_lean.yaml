# AIRHF-Net with fewer tokens and a shallower LHE, for speed.
base: airhf_market.yaml

model:
  options: {keep_rate: 0.5, lhe_depth: 2}

data:
  save_dir: log/airhf_lean
