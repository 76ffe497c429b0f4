# KITTI-360: class weights and OHEM inside fusion, which neither paper ran
like: kitti360
methods: [early-fusion, late-fusion]
comparisons:
  early-fusion-ohem: {first: early-fusion (loss=ohem), second: early-fusion (loss=ce)}
  early-fusion-weighted: {first: early-fusion (loss=weighted), second: early-fusion (loss=ce)}
  late-fusion-ohem: {first: late-fusion (loss=ohem), second: late-fusion (loss=ce)}
  late-fusion-weighted: {first: late-fusion (loss=weighted), second: late-fusion (loss=ce)}
sweep:
  - loss: [ce, ohem, weighted]
