# Synthetic streets: all four paradigms with equal settings in a few minutes, with no download
dataset: demo
methods: [geometry-mlp, deeplabv3, deeplabv3plus, res16unet, early-fusion, late-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, hybrid-fusion, gated-fusion]
workers: 4
comparisons:
  images: {first: early-fusion, second: res16unet, question: "Do images help points?"}
  points: {first: early-fusion, second: deeplabv3plus, scope: seen, question: "Do points help images?"}
  early-late: {first: early-fusion, second: late-fusion, question: "Is early fusion better than late fusion?"}
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
settings:
  voxel: 0.1
  max_distance: 30
  block: 6
  folds_used: 1
  # Training
  steps: 250
  batch: 8
  rate: 0.01
  schedule: one-cycle
  warmup: 0.1
  loss: lovasz
  balance: 0.5
  camera_dropout: 0.05
  smoothing: [4]
  # Image networks
  encoder: resnet10t
  encoder_widths: [16, 32, 48, 64]
  weights: random
  decoder_width: 32
  output_stride: 8
  atrous_rates: [1, 2, 4]
  crop: [128, 96]
  zoom: [0.75, 1.5]
  # 3D backbones
  coarsen: 4
  radius: 3
  stretch: 0.05
  points_per_voxel: 2
  feature_noise: 0.3
  features: [one, height, intensity, multiscale]
  embedded: true
  fine_head: 48
  mix: 0.5
  down_widths: [16, 32, 48]
  down_blocks: [1, 1, 1]
  up_widths: [32, 24, 24]
  res16unet-rgb: {features: [one, height, intensity, multiscale, rgb]}
  # Fusion
  min_crop: 128
  pixel_budget: 12288
  level_widths: [8, 8, 8, 8, 8]
  fused_stem: null
  dino_side: 504
  late-fusion: {decoder: deeplabv3plus}
  hybrid-fusion: {members: [early-fusion, geometry-mlp, deeplabv3plus]}  # dino-probe would download DINOv2
  # Small heads on frozen models count their batches in points
  deepchoice-mlp, deepchoice-transformer: {batch: 1024, rate: 0.002}
  gated-fusion: {batch: 1024}
