problem: black_scholes
space: {levels: 1, factor: 2, learning_rate: {choice: [0.01, 0.02]}}
search: {trials: 2, steps: 200, reports: 2}
