# Plain, OHEM, class-weighted and Lovász loss on the few real scans, in 2D and 3D
like: semantickitti-mini
methods: [deeplabv3plus, res16unet]
comparisons:
  deeplabv3plus-lovasz: {first: deeplabv3plus (loss=lovasz), second: deeplabv3plus (loss=ce)}
  deeplabv3plus-ohem: {first: deeplabv3plus (loss=ohem), second: deeplabv3plus (loss=ce)}
  deeplabv3plus-weighted: {first: deeplabv3plus (loss=weighted), second: deeplabv3plus (loss=ce)}
  res16unet-lovasz: {first: res16unet (loss=lovasz), second: res16unet (loss=ce)}
  res16unet-ohem: {first: res16unet (loss=ohem), second: res16unet (loss=ce)}
  res16unet-weighted: {first: res16unet (loss=weighted), second: res16unet (loss=ce)}
sweep:
  - loss: [ce, ohem, weighted, lovasz]
