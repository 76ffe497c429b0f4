# Fusion study, Table 2: 2D, coloured 3D and early fusion on KITTI-360
dataset: kitti360
methods: [deeplabv3plus, res16unet-rgb, early-fusion]
seeds: [0, 1, 2]
comparisons:
  images: {first: early-fusion, second: res16unet-rgb, question: "Does fusion beat coloured points?"}
  points: {first: early-fusion, second: deeplabv3plus, scope: seen, question: "Do points help images?"}
settings:
  voxel: 0.05
  max_distance: 20
  block: 50
  optimizer: sgd
  weight_decay: 1e-4
  ohem_keep: 100000
  deeplabv3plus: {steps: 40000, batch: 2, accumulate: 4, rate: 0.005, schedule: polynomial, warmup: 0.0125,
                  crop: [1024, 376]}
  # 60 epochs of 12,000 cylinders
  res16unet-rgb, early-fusion: {steps: 360000, batch: 2, schedule: step, warmup: 0, norm_momentum: 0.02, radius: 6,
                                inference: cylinders, inference_step: 1}
  res16unet-rgb: {rate: 0.1, features: [rgb, altitude]}
  early-fusion: {rate: 0.01, encoder_rate: 0.01, features: [altitude], encoder: deep-stem-resnet18, recompute: true,
                 crop: [1408, 376], pixel_budget: 2117632}
notes:
  - As published, the 3D networks read altitude, and the 3D baseline reads colours that come from the photographs.
  - The study's encoders start from Cityscapes weights. The Cost table names those used here.
published: [study-kitti360]
