# Table 5: the paper's recipe on black_scholes, over four seeds. The paper's L1 error: 0.0011.
# The report's "Solution and Greeks" are Figures 5 to 8.
problem: black_scholes
recipe: paper
space:
  seed: {grid: [0, 1, 2, 3]}
search:
  steps: 22000
  reports: 11

profiles:
  cpu:
    space:
      batch_size: 2048
    search:
      steps: 3000
