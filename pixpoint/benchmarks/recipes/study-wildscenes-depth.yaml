# Fusion study, Tables 5 and 7: ResNet-18 and ResNet-50 against late fusion on WildScenes
like: study-wildscenes
methods: [deeplabv3, late-fusion]
comparisons:
  depth: {first: deeplabv3 (encoder=resnet50.a1_in1k), second: deeplabv3 (encoder=resnet18.a1_in1k), scope: seen}
sweep:
  - deeplabv3.encoder: [resnet18.a1_in1k, resnet50.a1_in1k]
published: [study-wildscenes-depth]
