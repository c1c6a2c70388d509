# Repeat this run with: tuner train config.yaml --out DIR
problem:
  name: black_scholes
steps: 200
threads: 1
settings:
  architecture: multilevel
  levels: 1
  factor: 2.0
  residual: true
  norm: none
  activation: silu
  bias: true
  features: squares
  time_features: true
  output: scaled
  estimator: wide
  paths: 65
  noise_sharing: 32
  scheme: exact
  euler_steps: 1
  optimizer: soap
  batch_size: 512
  learning_rate: 0.02
  momentum: 0.95
  weight_decay: 0.0
  lr_decay: 0.6
  patience: 400000
  patience_horizon: 1000000
  warmup: 0.01
  anneal: 0.9
  average: 0.05
  loss_weighting: 2.0
  precision: fp32
  polish: 0.25
  compiler: eager
  seed: 0
