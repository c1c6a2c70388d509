# Table 5: the paper's recipe on heat_gaussian, over four seeds. The paper's L1 error: 0.0019.
problem: heat_gaussian
recipe: paper
space:
  seed: {grid: [0, 1, 2, 3]}
search:
  steps: 30000
  reports: 15

profiles:
  cpu:
    space:
      batch_size: 512
      factor: 0.25
    search:
      steps: 3000
