# Searches the parts of the fast recipe, for any problem:
#   tuner run general --set problem=my_problem.py:MyProblem
# The ranges lie around the defaults. Width, label rule and precision are left to the pilot.
problem: basket_put
recipe: fast
space:
  levels: {choice: [2, 3]}
  activation: {choice: [silu, swiglu, gelu]}
  features: {choice: [inputs, squares]}
  paths: {choice: [32, 64, 128]}
  batch_size: {choice: [2048, 8192, 32768]}
  learning_rate: {log_uniform: [1e-3, 3e-2]}
  momentum: {choice: [0.9, 0.95, 0.98]}
  loss_weighting: {choice: [1, 2]}
  time_weighting: {choice: [none, inverse]}
  anneal: {uniform: [0.5, 1]}
search:
  trials: 64
  steps: 20000
  reports: 9
  first_rung: 1

profiles:
  cpu:
    space:
      batch_size: {choice: [256, 512, 1024]}
    search:
      trials: 24
      compute: 15s
