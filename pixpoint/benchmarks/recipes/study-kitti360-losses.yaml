# Fusion study, Tables 9, 10 and 12: plain, OHEM and class-weighted loss, on 15 and 17 classes
like: study-kitti360
methods: [deeplabv3plus]
comparisons:
  deeplabv3plus-ohem: {first: deeplabv3plus (loss=ohem), second: deeplabv3plus (loss=ce)}
  deeplabv3plus-weighted: {first: deeplabv3plus (loss=weighted), second: deeplabv3plus (loss=ce)}
sweep:
  - loss: [ce, ohem, weighted]
published: [study-kitti360-losses]
