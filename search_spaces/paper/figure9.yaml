# Figure 9: parameters times steps to reach L1 0.01 on the paraboloid, against its dimension.
problem: heat_paraboloid
recipe: paper
space:
  dim: {grid: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17]}
  seed: {grid: [0, 1, 2, 3]}
search:
  steps: 30000
  reports: 120                # one every 250 steps
  target_error: 0.01

profiles:
  cpu:
    space:
      dim: {grid: [1, 2, 3, 4]}
      seed: {grid: [0, 1]}
      batch_size: 1024
      paths: 128              # as many paths per step as the paper's 131,072 points have
    search:
      steps: 6000
      target_error: 0.02
