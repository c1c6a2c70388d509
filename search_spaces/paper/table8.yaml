# Table 8: architecture on the paraboloid, over four seeds.
problem: heat_paraboloid
recipe: paper
space:
  architecture: {grid: [feedforward, multilevel]}
  residual: {grid: [false, true], when: {architecture: multilevel}}
  seed: {grid: [0, 1, 2, 3]}
search:
  steps: 30000
  reports: 15

profiles:
  cpu:
    space:
      batch_size: 512
      factor: 0.5
    search:
      steps: 3000
