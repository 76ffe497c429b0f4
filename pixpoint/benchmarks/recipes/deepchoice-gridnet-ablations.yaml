# DeepChoice, Tables 4 and 5: five inputs and K = 3, 5, 10, for both networks
like: deepchoice-gridnet
methods: [deepchoice-mlp, deepchoice-transformer]
comparisons:
  cues: {first: deepchoice-transformer (inputs=scores+cues), second: deepchoice-transformer (inputs=scores),
         scope: seen}
  views: {first: deepchoice-transformer (views=10), second: deepchoice-transformer (views=3), scope: seen}
settings:
  splits: [val]
sweep:
  - inputs: [cues, scores+cues, scores+image, scores+geometry, scores]
  - views: [3, 5, 10]
published: [deepchoice-gridnet-ablations]
