# A few real SemanticKITTI scans: all four paradigms with equal settings, in 30 to 40 minutes a seed
dataset: semantickitti
methods: [geometry-mlp, dino-probe, probe-fusion, deeplabv3, deeplabv3plus, res16unet, point-transformer,
          distillation, early-fusion, late-fusion, dino-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, hybrid-fusion, gated-fusion]
comparisons:
  images: {first: probe-fusion, second: geometry-mlp, question: "Do images help points?"}
  points: {first: probe-fusion, second: dino-probe, scope: seen, question: "Do points help images?"}
  early-late: {first: early-fusion, second: late-fusion, question: "Is early fusion better than late fusion?"}
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  distillation: {first: distillation, second: res16unet, question: "Do images help if only training has them?"}
settings:
  voxel: 0.05
  max_distance: 80
  folds_used: 1
  # Training
  steps: 600
  batch: 10
  optimizer: muon
  rate: 0.006
  schedule: one-cycle
  warmup: 0.1
  weight_decay: 0.05
  loss: lovasz
  balance: 0.5
  camera_dropout: 0.1
  smoothing: [8, 20, 48]
  # Image networks
  encoder: facebook/dinov2-small
  dino_side: 1232
  encoder_rate: 0.02  # these two are for an encoder that is not frozen
  frozen_norms: true
  decoder_width: 48
  output_stride: 8
  atrous_rates: [2, 4, 6]
  image_side: 621
  crop: [128, 96]
  zoom: [0.75, 1.5]
  colour_jitter: 0.6
  # 3D backbones
  coarsen: 6
  radius: 4
  stretch: 0.1
  mix: 0.8
  paste_instances: 0.5
  feature_noise: 0.4
  points_per_voxel: 2
  turns: 3
  tile_points: 500000
  features: [one, height, intensity, multiscale]
  embedded: true
  fine_head: 128
  backbone_dropout: 0.5
  down_widths: [32, 48, 72, 96]
  down_blocks: [1, 1, 1, 1]
  up_widths: [64, 48, 32, 32]
  res16unet-rgb: {features: [one, height, intensity, multiscale, rgb]}
  # Fusion
  min_crop: 128
  pixel_budget: 24576
  level_widths: [8, 16, 16, 16]
  fused_stem: null
  dino_width: 48
  late-fusion: {decoder: deeplabv3plus}
  hybrid-fusion: {smoothing: []}  # its members smooth
  # Small heads on frozen models count their batches in points
  geometry-mlp, dino-probe, probe-fusion: {batch: 4}
  deepchoice-mlp, deepchoice-transformer: {batch: 1024, rate: 0.0001}
  gated-fusion: {batch: 1024, rate: 0.001}
notes:
  - With so few places, scores cannot be compared with published SemanticKITTI figures.
