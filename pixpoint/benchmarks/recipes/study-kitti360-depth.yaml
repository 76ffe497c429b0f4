# Fusion study, Tables 5 and 11: ResNet-18 and ResNet-101 against early fusion on KITTI-360
like: study-kitti360
methods: [deeplabv3plus, early-fusion]
comparisons:
  depth: {first: deeplabv3plus (encoder=resnet101.a1_in1k), second: deeplabv3plus (encoder=resnet18.a1_in1k),
          scope: seen}
sweep:
  - deeplabv3plus.encoder: [resnet18.a1_in1k, resnet101.a1_in1k]
published: [study-kitti360-depth]
