# How much of a lead is the encoder? Three paradigms on the few real scans, each with ResNet-18 and with DINOv2
like: semantickitti-mini
methods: [geometry-mlp, res16unet, deeplabv3plus, early-fusion, late-fusion]
comparisons:
  encoder-2d: {first: deeplabv3plus (encoder=facebook/dinov2-small), second: deeplabv3plus (encoder=resnet18.a1_in1k),
               scope: seen}
  encoder-early: {first: early-fusion (encoder=facebook/dinov2-small), second: early-fusion (encoder=resnet18.a1_in1k)}
  encoder-late: {first: late-fusion (encoder=facebook/dinov2-small), second: late-fusion (encoder=resnet18.a1_in1k)}
settings:  # otherwise only DINOv2 would be frozen, and would read twice the resolution
  frozen_encoder: true
  dino_side: 621
sweep:
  - encoder: [resnet18.a1_in1k, facebook/dinov2-small]
