"""The registry of methods. Plug-ins add theirs through the entry point group `pixpoint.methods`."""

from pixpoint.registry import Registry, RegistryEntry

# A name, its class, its settings in `settings/`, and its line in `pixpoint list`.
_TABLE = [
    ("deeplabv3", "image_only:DeepLabV3", "image:ImageSettings", "2D only: DeepLabV3"),
    ("deeplabv3plus", "image_only:DeepLabV3Plus", "image:ImageSettings", "2D only: DeepLabV3+"),
    ("upernet", "image_only:UperNet", "image:SwinSettings", "2D only: UPerNet on Swin-Tiny"),
    (
        "segformer",
        "image_only:SegFormer",
        "image:SegFormerSettings",
        "2D only: SegFormer's decoder on a transformer pyramid",
    ),
    ("unet", "image_only:UNet", "image:ImageSettings", "2D only: U-Net, the image branch of late-fusion"),
    (
        "own-segmenter",
        "own_segmenter:OwnSegmenter",
        "image:OwnSegmenterSettings",
        "2D only: probabilities that your own model saved",
    ),
    ("res16unet", "res16unet:Res16UNet", "sparse:PointSettings", "3D only: sparse U-Net on geometry and intensity"),
    ("res16unet-rgb", "res16unet:Res16UNetRgb", "sparse:ColourSettings", "3D only: sparse U-Net on coloured points"),
    (
        "point-transformer",
        "res16unet:PointTransformer",
        "sparse:TransformerSettings",
        "3D only: serialised attention, after Point Transformer V3 and LitePT",
    ),
    (
        "early-fusion",
        "early_fusion:EarlyFusion",
        "fusion:FeatureFusionSettings",
        "Fusion: attended image features, before the 3D network",
    ),
    (
        "late-feature-fusion",
        "early_fusion:LateFeatureFusion",
        "fusion:FeatureFusionSettings",
        "Fusion: attended image features, after the 3D network",
    ),
    ("late-fusion", "late_fusion:LateFusion", "fusion:LateFusionSettings", "Fusion: the sum of 2D and 3D logits"),
    (
        "distillation",
        "distillation:Distillation",
        "fusion:DistillationSettings",
        "Distillation: a 3D network learns from DINOv2, and predicts without images",
    ),
    ("vote", "pooling:Vote", "post_hoc:PoolingSettings", "Post-hoc: the class that most views name"),
    ("mean", "pooling:Mean", "post_hoc:PoolingSettings", "Post-hoc: the mean of the views' probabilities"),
    ("deepchoice-mlp", "deepchoice:DeepChoiceMlp", "post_hoc:DeepChoiceSettings", "Post-hoc: view weights from an MLP"),
    (
        "deepchoice-transformer",
        "deepchoice:DeepChoiceTransformer",
        "post_hoc:DeepChoiceSettings",
        "Post-hoc: view weights from a Transformer",
    ),
    (
        "anyview",
        "pooling:AnyView",
        "post_hoc:PoolingSettings",
        "Oracle: right if any view is right. Shown, never ranked",
    ),
    (
        "ensemble",
        "ensemble:Ensemble",
        "post_hoc:EnsembleSettings",
        "Post-hoc fusion: the mean of other rows' probabilities",
    ),
    (
        "hybrid-fusion",
        "ensemble:HybridFusion",
        "post_hoc:HybridFusionSettings",
        "Post-hoc fusion: an ensemble of early-fusion, geometry-mlp and dino-probe",
    ),
    (
        "gated-fusion",
        "gated_fusion:GatedFusion",
        "post_hoc:GatedSettings",
        "Post-hoc fusion: a gate per point and class weighs the two",
    ),
    (
        "dino-fusion",
        "dino_fusion:DinoFusion",
        "fusion:DinoSettings",
        "Fusion: frozen DINOv2 features in the sparse U-Net",
    ),
    (
        "geometry-mlp",
        "quick.geometry_mlp:GeometryMlp",
        "quick:GeometryMlpSettings",
        "3D only: an MLP on multi-scale point features; trains in seconds",
    ),
    (
        "dino-probe",
        "quick.dino_probe:DinoProbe",
        "quick:DinoProbeSettings",
        "2D only: a linear probe on frozen DINOv2 features; trains in seconds",
    ),
    (
        "probe-fusion",
        "quick.probe_fusion:ProbeFusion",
        "quick:ProbeFusionSettings",
        "Fusion: the geometric mean of geometry-mlp and dino-probe; trains in seconds",
    ),
]

METHODS = Registry(
    "method",
    "pixpoint.methods",
    {
        name: RegistryEntry(f"pixpoint.methods.{target}", summary, f"pixpoint.methods.settings.{settings}")
        for name, target, settings, summary in _TABLE
    },
)
