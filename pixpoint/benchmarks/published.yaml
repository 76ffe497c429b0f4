# Figures as their papers print them, in percent. `scenes` is the size of the data that they were measured on.
# The study's 3D scorer was unweighted, so its point figures stand beside miou_unweighted.
study-kitti360:
  source: "Nikolov et al., the fusion study, Table 2 (its 2D classes average 57.3, not the 56.7 that it prints)"
  split: val
  scope: all
  scenes: &kitti360 {train: 239, val: 61}
  classes: &kitti360-classes [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation,
                              terrain, person, car, truck, motorcycle, bicycle]
  rows:
    - &kitti360-fusion
      {method: early-fusion, means: {miou_unweighted: 57.5},
       iou: [88.3, 71.4, 87.8, 49.2, 39.4, 59.2, 15.4, 46.4, 88.8, 61.1, 40.5, 93.8, 61.7, 40.7, 19.2]}
    - {method: res16unet-rgb, means: {miou_unweighted: 54.2},
       iou: [92.4, 74.8, 86.9, 45.9, 44.9, 57.3, 9.8, 47.9, 85.1, 54.6, 46.8, 90.9, 4.5, 41.8, 29.5]}
    - {method: deeplabv3plus, scope: pixels, means: {miou_15: 56.7},
       iou: [93.2, 76.5, 82.0, 69.8, 41.8, 37.3, 0.0, 50.1, 91.4, 77.1, 47.1, 93.3, 62.9, 24.0, 13.6]}

study-kitti360-inference:
  source: "Nikolov et al., the fusion study, Table 4 (a pass took 10 h, 2 h, 12 h and 2.5 h on an A10)"
  split: val
  scope: all
  scenes: *kitti360
  rows:
    - {method: res16unet-rgb, variant: "inference_step=1, full_resolution=true", means: {miou_unweighted: 54.20}}
    - {method: res16unet-rgb, variant: "inference_step=3, full_resolution=false", means: {miou_unweighted: 53.43}}
    - {method: early-fusion, variant: "inference_step=1, full_resolution=true", means: {miou_unweighted: 57.53}}
    - {method: early-fusion, variant: "inference_step=3, full_resolution=false", means: {miou_unweighted: 55.67}}

study-kitti360-losses:
  source: "Nikolov et al., the fusion study, Tables 9, 10 and 12 (mF1 is its mDSC)"
  split: val
  scope: pixels
  scenes: *kitti360
  classes: *kitti360-classes
  rows:
    - {method: deeplabv3plus, variant: loss=ce,
       means: {miou_15: 56.7, miou: 56.7, oa: 91.3, mprecision: 77.1, mrecall: 71.0, mf1: 70.3},
       iou: [93.2, 76.4, 82.2, 70.1, 41.8, 37.9, 0.0, 50.2, 91.5, 77.2, 48.5, 93.4, 62.5, 18.2, 6.9]}
    - {method: deeplabv3plus, variant: loss=ohem,
       means: {miou_15: 57.4, miou: 57.6, oa: 91.3, mprecision: 78.3, mrecall: 66.4, mf1: 67.4},
       iou: [93.3, 76.8, 82.1, 70.0, 41.3, 38.3, 0.0, 50.3, 91.5, 77.4, 50.0, 93.5, 65.3, 26.7, 1.7]}
    - {method: deeplabv3plus, variant: loss=weighted,
       means: {miou_15: 59.3, miou: 59.3, oa: 91.4, mprecision: 77.6, mrecall: 66.9, mf1: 67.3},
       iou: [92.9, 75.9, 82.0, 70.0, 42.1, 39.2, 0.0, 49.9, 91.4, 76.5, 54.9, 92.8, 62.2, 29.4, 29.2]}

study-kitti360-depth:
  source: "Nikolov et al., the fusion study, Tables 5 and 11"
  split: val
  scope: all
  scenes: *kitti360
  classes: *kitti360-classes
  rows:
    - *kitti360-fusion
    - {method: deeplabv3plus, variant: encoder=resnet18.a1_in1k, scope: pixels, means: {miou_15: 56.7},
       iou: [93.2, 76.4, 82.2, 70.1, 41.8, 37.9, 0.0, 50.2, 91.5, 77.2, 48.5, 93.4, 62.5, 18.2, 6.9]}
    - {method: deeplabv3plus, variant: encoder=resnet101.a1_in1k, scope: pixels, means: {miou_15: 62.4},
       iou: [95, 81.9, 82.5, 68.7, 39.6, 40.0, 0.0, 48.6, 91.4, 77.1, 64.4, 94.3, 71.8, 37.5, 43.9]}

study-wildscenes:
  source: "Nikolov et al., the fusion study, Table 3"
  split: test
  scope: all
  scenes: &wildscenes {train: 7517, test: 2705}
  classes: &wildscenes-classes [bush, dirt, fence, grass, gravel, log, mud, object, other-terrain, rock, structure,
                                tree-foliage, tree-trunk]
  rows:
    - &wildscenes-fusion
      {method: late-fusion, means: {miou: 33.0},
       iou: [24.9, 83.1, 4.4, 70.5, 0.0, 20.0, 0.4, 17.6, 0.0, 1.6, 66.9, 89.9, 49.7]}
    - {method: res16unet, means: {miou: 28.0},
       iou: [7.3, 83.4, 13.0, 73.2, 0.0, 18.2, 0.0, 14.8, 0.0, 4.5, 11.7, 91.1, 47.1]}
    - &wildscenes-resnet18
      {method: deeplabv3, scope: pixels, means: {miou: 27.9},
       iou: [13.7, 68.9, 0.0, 60.4, 0.1, 22.6, 0.0, 16.2, 0.0, 0.0, 38.5, 85.1, 56.7]}

study-wildscenes-depth:
  source: "Nikolov et al., the fusion study, Tables 5 and 7"
  split: test
  scope: all
  scenes: *wildscenes
  classes: *wildscenes-classes
  rows:
    - *wildscenes-fusion
    - {<<: *wildscenes-resnet18, variant: encoder=resnet18.a1_in1k}
    - {method: deeplabv3, variant: encoder=resnet50.a1_in1k, scope: pixels, means: {miou: 31.4},
       iou: [23.8, 67.4, 0.0, 56.6, 0.2, 28.3, 0.0, 41.1, 0.0, 0.0, 46.3, 85.9, 58.5]}

deepchoice-gridnet-test:
  source: "Carreaud et al., DeepChoice, Tables 1 and 2 (per million points on an A40: 21 s to project, 6 s to weigh)"
  split: test
  scope: all
  scenes: &gridnet {train: 21, val: 6}
  classes: [pylon, conductor cable, structural cable, insulator, high vegetation, low vegetation,
            herbaceous vegetation, "rock, gravel, soil", impervious soil, water, building]
  rows:
    - {method: vote, means: {miou: 66.78},
       iou: [82.87, 55.68, 40.01, 73.74, 83.15, 60.46, 83.47, 38.37, 74.47, 75.52, 66.85]}
    - {method: mean, means: {miou: 69.37},
       iou: [86.77, 66.03, 47.72, 75.84, 83.74, 61.19, 83.85, 39.61, 74.68, 77.24, 66.40]}
    - {method: deepchoice-mlp, means: {miou: 70.52},
       iou: [92.12, 75.82, 51.93, 76.95, 84.08, 60.18, 84.37, 42.82, 75.14, 66.43, 65.91]}
    - {method: deepchoice-transformer, means: {miou: 70.63},
       iou: [92.85, 77.79, 54.93, 76.98, 84.16, 60.32, 84.43, 43.25, 76.35, 59.13, 66.68]}
    - {method: anyview, means: {miou: 84.33},
       iou: [95.03, 88.08, 78.33, 93.72, 90.58, 74.71, 88.47, 53.60, 88.88, 90.66, 85.61]}
    - {method: SPT, means: {miou: 66.90}}
    - {method: PTv3, variant: 10 cm, means: {miou: 64.53}}
    - {method: PTv3, variant: 5 cm, means: {miou: 66.86}}
    - {method: PTv3, variant: "5 cm, test-time augmentation", means: {miou: 69.32}}

deepchoice-gridnet-val:
  source: "Carreaud et al., DeepChoice, Table 4"
  split: val
  scope: all
  scenes: *gridnet
  rows:
    - {method: deepchoice-mlp, means: {miou: 79.13, mf1: 87.33}}
    - {method: deepchoice-transformer, means: {miou: 79.65, mf1: 87.72}}

deepchoice-gridnet-ablations:
  source: "Carreaud et al., DeepChoice, Tables 4 and 5"
  split: val
  scope: all
  scenes: *gridnet
  rows:
    - {method: deepchoice-transformer, variant: inputs=cues, means: {miou: 78.60, mf1: 87.03}}
    - {method: deepchoice-transformer, variant: inputs=scores+cues, means: {miou: 79.65, mf1: 87.72}}
    - {method: deepchoice-transformer, variant: inputs=scores+image, means: {miou: 79.03, mf1: 87.25}}
    - {method: deepchoice-transformer, variant: inputs=scores+geometry, means: {miou: 79.15, mf1: 87.37}}
    - {method: deepchoice-transformer, variant: inputs=scores, means: {miou: 78.71, mf1: 87.02}}
    - {method: deepchoice-transformer, variant: views=3, means: {miou: 76.60, mf1: 85.56}}
    - {method: deepchoice-transformer, variant: views=5, means: {miou: 78.56, mf1: 86.95}}
    - {method: deepchoice-transformer, variant: views=10, means: {miou: 79.65, mf1: 87.72}}
    - {method: deepchoice-mlp, variant: inputs=cues, means: {miou: 77.17, mf1: 86.01}}
    - {method: deepchoice-mlp, variant: inputs=scores+cues, means: {miou: 79.13, mf1: 87.33}}
    - {method: deepchoice-mlp, variant: inputs=scores+image, means: {miou: 78.97, mf1: 87.19}}
    - {method: deepchoice-mlp, variant: inputs=scores+geometry, means: {miou: 78.93, mf1: 87.17}}
    - {method: deepchoice-mlp, variant: inputs=scores, means: {miou: 78.83, mf1: 87.10}}
    - {method: deepchoice-mlp, variant: views=3, means: {miou: 77.40, mf1: 86.15}}
    - {method: deepchoice-mlp, variant: views=5, means: {miou: 78.91, mf1: 87.19}}
    - {method: deepchoice-mlp, variant: views=10, means: {miou: 79.13, mf1: 87.33}}

deepchoice-heritage:
  source: "Carreaud et al., DeepChoice, Table 3 (it does not say which classes its means run over)"
  split: val
  scope: all
  scenes: {train: 2, val: 1}
  rows:
    - {method: vote, means: {miou: 65.66, mf1: 73.61}}
    - {method: mean, means: {miou: 66.73, mf1: 74.60}}
    - {method: deepchoice-mlp, means: {miou: 66.35, mf1: 74.54}}
    - {method: deepchoice-transformer, means: {miou: 67.21, mf1: 75.49}}
    - {method: anyview, means: {miou: 77.95, mf1: 83.06}}
