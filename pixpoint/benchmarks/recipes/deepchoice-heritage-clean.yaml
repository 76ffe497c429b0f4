# DeepChoice's three heritage scenes, each left out in turn, with no leak
like: deepchoice-heritage
comparisons:
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  mlp-mean: {first: deepchoice-mlp, second: mean, scope: seen}
  transformer-mlp: {first: deepchoice-transformer, second: deepchoice-mlp, scope: seen}
settings:
  images_of_eval_scenes_train: false
  folds: 2
repeat:
  1_SC: {eval_scenes: [1_SC], train_scenes: [2_OSA, 3_SS]}
  2_OSA: {eval_scenes: [2_OSA], train_scenes: [1_SC, 3_SS]}
  3_SS: {eval_scenes: [3_SS], train_scenes: [1_SC, 2_OSA]}
