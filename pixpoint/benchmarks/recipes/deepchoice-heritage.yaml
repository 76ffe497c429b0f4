# DeepChoice, Table 3, as published: its 2D model trains on the scored scene
dataset: heritage
methods: [upernet, vote, mean, deepchoice-mlp, deepchoice-transformer, anyview]
seeds: [0, 1, 2]
comparisons:
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  mlp-mean: {first: deepchoice-mlp, second: mean, scope: seen}
  transformer-mlp: {first: deepchoice-transformer, second: deepchoice-mlp, scope: seen}
settings:
  train_scenes: [1_SC, 2_OSA]
  eval_scenes: [3_SS]
  images_of_eval_scenes_train: true
  voxel: 0.02
  max_distance: 60
  block: 5
  base: upernet
  folds: 0
  upernet: {steps: 40000, batch: 8, rate: 6e-5, schedule: polynomial, warmup: 0.02, decoder_width: 512}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000}
notes:
  - The paper gives no cue formulas, rates or training lengths; these are our choice.
published: [deepchoice-heritage]
