# Table 7: architecture and norm layer on Black-Scholes, over four seeds.
problem: black_scholes
recipe: paper
space:
  architecture: {grid: [feedforward, multilevel]}
  residual: {grid: [false, true], when: {architecture: multilevel}}
  norm: {grid: [layer, none, batch]}
  seed: {grid: [0, 1, 2, 3]}
search:
  steps: 30000
  reports: 15
  keep_weights: 36

profiles:
  cpu:
    space:
      batch_size: 1024
    search:
      steps: 2000
