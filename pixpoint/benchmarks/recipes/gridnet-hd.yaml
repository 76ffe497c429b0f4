# GridNet-HD: every paradigm at full size, three seeds
dataset: gridnet-hd
methods: [geometry-mlp, dino-probe, probe-fusion, deeplabv3plus, res16unet, res16unet-rgb, point-transformer,
          distillation, early-fusion, late-feature-fusion, late-fusion, dino-fusion,
          vote, mean, deepchoice-mlp, deepchoice-transformer, anyview, ensemble, gated-fusion]
seeds: [0, 1, 2]
comparisons:
  images: {first: early-fusion, second: res16unet, question: "Do images help points?"}
  points: {first: early-fusion, second: deeplabv3plus, scope: seen, question: "Do points help images?"}
  early-late: {first: early-fusion, second: late-fusion, question: "Is early fusion better than late fusion?"}
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  distillation: {first: distillation, second: res16unet, question: "Do images help if only training has them?"}
settings:
  voxel: 0.1
  max_distance: 150
  block: 50
  prediction_precision: auto
  # Training
  steps: 100000
  batch: 4
  rate: 0.002
  schedule: one-cycle
  weight_averaging: 0.1
  loss: lovasz
  balance: 0.5
  camera_dropout: 0.1
  # Image networks
  encoder: facebook/dinov2-small
  encoder_rate: 0.1  # for an encoder that is not frozen
  output_stride: 8
  image_side: 2640
  dino_side: 1848
  crop: [1024, 1024]
  mirror: true
  # 3D backbones
  radius: 10
  features: [one, height, intensity, multiscale]
  fine_head: 96
  mix: 0.8
  turns: 4
  res16unet-rgb: {features: [one, height, intensity, multiscale, rgb]}
  # Fusion
  min_crop: 1024
  pixel_budget: 2097152
  level_widths: [16, 32, 32, 32, 32]
  fused_stem: null
  dino_width: 96
  late-fusion: {decoder: deeplabv3plus}
  # Small heads on frozen features stop learning much sooner
  geometry-mlp, dino-probe, probe-fusion: {steps: 6000, rate: 0.006}
  deepchoice-mlp, deepchoice-transformer: {steps: 20000, batch: 1024, rate: 0.001}
  gated-fusion: {steps: 5000, batch: 1024, rate: 0.005}
