"""One adapter per dataset. Plug-ins add theirs through the entry point group `pixpoint.datasets`."""

from pixpoint.registry import Registry, RegistryEntry

DATASETS = Registry(
    "dataset",
    "pixpoint.datasets",
    {
        "demo": RegistryEntry("pixpoint.datasets.demo.dataset:Demo", "Synthetic streets, generated on first use"),
        "survey": RegistryEntry("pixpoint.datasets.survey:Survey", "Your own data, described by a dataset.yaml"),
        "semantickitti": RegistryEntry(
            "pixpoint.datasets.kitti.semantickitti:SemanticKitti", "SemanticKITTI: car, spinning LiDAR"
        ),
        "semantickitti-scans": RegistryEntry(
            "pixpoint.datasets.kitti.semantickitti:SemanticKittiScans", "SemanticKITTI: the single-scan benchmark"
        ),
        "nuscenes": RegistryEntry("pixpoint.datasets.nuscenes:NuScenes", "nuScenes-lidarseg: car, six cameras"),
        "kitti360": RegistryEntry("pixpoint.datasets.kitti.kitti360:Kitti360", "KITTI-360: car, accumulated LiDAR"),
        "wildscenes": RegistryEntry(
            "pixpoint.datasets.wildscenes:WildScenes", "WildScenes: forest trails, handheld LiDAR"
        ),
        "gridnet-hd": RegistryEntry("pixpoint.datasets.gridnet:GridNet", "GridNet-HD: power lines, drone LiDAR"),
        "heritage": RegistryEntry(
            "pixpoint.datasets.heritage:Heritage", "Images&PointClouds Cultural Heritage: buildings"
        ),
    },
)
