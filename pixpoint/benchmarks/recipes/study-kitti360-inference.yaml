# Fusion study, Tables 4 and 8: the step between cylinders and full resolution, with times
like: study-kitti360
methods: [res16unet-rgb, early-fusion]
comparisons:
  images: {first: "early-fusion (inference_step=1, full_resolution=true)",
           second: "res16unet-rgb (inference_step=1, full_resolution=true)"}
sweep:
  - {inference_step: [1], full_resolution: [true]}
  - {inference_step: [3], full_resolution: [false]}
published: [study-kitti360-inference]
