# Do images help, and how? Rows of every paradigm, cross-validated over the drives of semantickitti-mini
like: semantickitti-mini
methods: [geometry-mlp, dino-probe, probe-fusion, res16unet, distillation, early-fusion, late-fusion,
          mean, deepchoice-transformer, ensemble, hybrid-fusion]
seeds: [0, 1, 2]
comparisons:
  images: {first: probe-fusion, second: geometry-mlp, question: "Do images help points?"}
  points: {first: probe-fusion, second: dino-probe, scope: seen, question: "Do points help images?"}
  early-late: {first: early-fusion, second: late-fusion, question: "Is early fusion better than late fusion?"}
  view-weights: {first: deepchoice-transformer, second: mean, scope: seen,
                 question: "Are learned view weights better than the mean?"}
  loss: {first: res16unet (loss=lovasz), second: res16unet (loss=ce),
         question: "Does the Lovász loss improve on cross-entropy?"}
  distillation: {first: distillation, second: res16unet (loss=lovasz),
                 question: "Do images help if only training has them?"}
settings:
  cross_validate: 4
  base: dino-probe
sweep:
  - res16unet.loss: [lovasz, ce]
