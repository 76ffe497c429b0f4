# DeepChoice's ablations on the few real scans: five inputs and K = 3, 5, 10
like: semantickitti-mini
methods: [deepchoice-mlp, deepchoice-transformer]
sweep:
  - inputs: [cues, scores+cues, scores+image, scores+geometry, scores]
  - views: [3, 5, 10]
