# Table 6: the authors' search on Black-Scholes, with their recipe. They drew the learning rate on a linear scale.
problem: black_scholes
recipe: paper
space:
  levels: {choice: [3, 4]}
  factor: {choice: [4, 5, 6]}
  optimizer: {choice: [adamw, sgd]}
  batch_size: {choice: [16384, 32768, 65536, 131072]}
  learning_rate: {log_uniform: [1e-5, 1e-1]}
  lr_decay: {uniform: [0.2, 0.6]}
search:
  trials: 192
  steps: 30000
  reports: 15
  first_rung: 5
  cohort: 1
  sampler: random

profiles:
  cpu:
    space:
      batch_size: {choice: [256, 512, 1024, 2048]}
    search:
      trials: 24
      steps: 3000
