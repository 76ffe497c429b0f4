# Cultural Heritage: every paradigm at full size, scored on 3_SS, three seeds
# No res16unet-rgb: the points' colours give some labels away.
dataset: heritage
methods: [deeplabv3plus, res16unet, early-fusion, late-feature-fusion, late-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, gated-fusion, dino-fusion]
seeds: [0, 1, 2]
settings:
  voxel: 0.02
  max_distance: 60
  block: 5
  steps: 30000
  rate: 0.002
  encoder_rate: 0.1
  coarsen: 2
  radius: 3
  image_side: 1936
  deeplabv3plus: {batch: 8}
  early-fusion, late-feature-fusion, late-fusion: {crop: [1024, 1024], pixel_budget: 2097152}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000, rate: 0.001}
  gated-fusion: {steps: 5000, rate: 0.005}
