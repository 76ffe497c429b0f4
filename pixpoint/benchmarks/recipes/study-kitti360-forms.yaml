# DeepViewAgg's two forms of early fusion: bilinear on five levels, and plain on four
like: study-kitti360
methods: [early-fusion]
comparisons:
  forms: {first: early-fusion (bilinear=true), second: "early-fusion (bilinear=false, level_widths=null)"}
sweep:
  - {bilinear: [true]}
  - {bilinear: [false], level_widths: [null]}
