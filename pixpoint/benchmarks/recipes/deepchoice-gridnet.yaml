# DeepChoice, Tables 1 and 2: view weighting on GridNet-HD, with the cost per million points
dataset: gridnet-hd
methods: [upernet, vote, mean, deepchoice-mlp, deepchoice-transformer, anyview]
seeds: [0, 1, 2]
comparisons:
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  mlp-mean: {first: deepchoice-mlp, second: mean, scope: seen}
  transformer-mlp: {first: deepchoice-transformer, second: deepchoice-mlp, scope: seen}
settings:
  voxel: 0.05
  max_distance: 150
  block: 50
  base: upernet
  folds: 0
  upernet: {steps: 80000, batch: 8, rate: 6e-5, schedule: polynomial, warmup: 0.02, decoder_width: 512}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000}
notes:
  - The paper gives no cue formulas, rates or training lengths; these are our choice.
published: [deepchoice-gridnet-test, deepchoice-gridnet-val]
