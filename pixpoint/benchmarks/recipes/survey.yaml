# Your own data: what a bare dataset.yaml runs. Small networks with pretrained encoders
dataset: survey
methods: [deeplabv3plus, res16unet, early-fusion, mean, deepchoice-transformer]
settings:
  block: null
  folds_used: 1
  steps: 600
  rate: 0.007
  balance: 0.7
  # Image networks
  encoder: resnet18.a1_in1k
  encoder_rate: 0.02
  frozen_norms: true
  decoder_width: 64
  output_stride: 16
  atrous_rates: [3, 6, 9]
  image_side: 1280
  crop: [224, 224]
  zoom: [0.75, 1.5]
  # Sparse networks
  coarsen: 3
  stretch: 0.1
  down_widths: [24, 32, 64, 96]
  down_blocks: [1, 1, 1, 1]
  up_widths: [64, 48, 32, 32]
  res16unet, early-fusion, late-fusion, late-feature-fusion, dino-fusion:
    {features: [one, height, intensity, verticality, shape]}
  # Fusion
  pixel_budget: 131072
  min_crop: 256
  level_widths: [8, 8, 8, 16, 16]
  fused_stem: 32
  early-fusion, late-fusion, late-feature-fusion: {crop: [256, 256]}
  late-fusion: {decoder: deeplabv3plus}
  deepchoice-mlp: {rate: 0.0001}
  deepchoice-transformer: {rate: 0.001}
  gated-fusion: {rate: 0.01}
