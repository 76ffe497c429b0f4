# WildScenes: every paradigm at full size, early fusion included, three seeds
dataset: wildscenes
methods: [deeplabv3plus, res16unet, early-fusion, late-feature-fusion, late-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, gated-fusion, dino-fusion]
seeds: [0, 1, 2]
settings:
  voxel: 0.05
  max_distance: 45
  block: 100
  splits: [test, val]
  steps: 100000
  rate: 0.002
  encoder_rate: 0.1
  radius: 6
  window: 2048
  deeplabv3plus: {batch: 8}
  early-fusion, late-feature-fusion, late-fusion: {crop: [1024, 1024], pixel_budget: 2097152}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000, rate: 0.001}
  gated-fusion: {steps: 5000, rate: 0.005}
