# Fusion study, Table 3: 2D, 3D and late fusion on WildScenes
dataset: wildscenes
methods: [deeplabv3, res16unet, late-fusion]
seeds: [0, 1, 2]
comparisons:
  images: {first: late-fusion, second: res16unet, question: "Do images help points?"}
  points: {first: late-fusion, second: deeplabv3, scope: seen, question: "Do points help images?"}
settings:
  voxel: 0.05
  max_distance: 20
  block: 100
  splits: [test]
  pixel_classes: 13
  images_per_cloud: 1
  optimizer: sgd
  weight_decay: 1e-4
  ohem_keep: 100000
  window: 2048
  deeplabv3, unet: {steps: 80000, batch: 2, rate: 0.001, schedule: polynomial, warmup: 0.00625}
  # 300,000 cylinders each
  res16unet, late-fusion: {steps: 150000, batch: 2, schedule: step, warmup: 0, norm_momentum: 0.02, radius: 6,
                           network: res18unet, features: [one, height, altitude, verticality, shape],
                           inference: cylinders, inference_step: 1}
  res16unet: {rate: 0.1}
  late-fusion: {rate: 0.01, from_trained: true, crop: [1024, 1024], pixel_budget: 2097152}
notes:
  - The study does not name its seven point features or its 2D U-Net's layers; these are our choice.
published: [study-wildscenes]
