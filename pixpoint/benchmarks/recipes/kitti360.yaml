# KITTI-360: every paradigm at full size, three seeds
dataset: kitti360
methods: [deeplabv3plus, res16unet, res16unet-rgb, early-fusion, late-feature-fusion, late-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, gated-fusion, dino-fusion]
seeds: [0, 1, 2]
settings:
  voxel: 0.05
  max_distance: 20
  block: 50
  steps: 100000
  rate: 0.002
  encoder_rate: 0.1
  radius: 6
  crop: [1408, 376]
  deeplabv3plus: {batch: 8}
  early-fusion, late-feature-fusion, late-fusion: {pixel_budget: 2117632}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000, rate: 0.001}
  gated-fusion: {steps: 5000, rate: 0.005}
