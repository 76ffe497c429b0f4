"""Detects the missing files of a partly downloaded public dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pixpoint.datasets.base import Dataset
from pixpoint.scene import Scene


@dataclass(frozen=True)
class Download:
    dataset: Dataset
    scenes: list[Scene]  # without the views whose files are missing
    missing_files: dict[str, list[Path]]  # the images and masks of those views, by split

    @classmethod
    def load(cls, dataset: Dataset) -> "Download":
        scenes, missing_files = [], dict[str, list[Path]]()
        for scene in dataset.scenes():
            views = []
            for view in scene.views:
                paths = [path for path in (view.image, view.mask, view.mask_weights) if path and not path.is_file()]
                missing_files.setdefault(scene.split, []).extend(paths)
                if not paths:
                    views.append(view)
            if views or scene.read_cloud:
                scenes.append(replace(scene, views=tuple(views)))
        return cls(dataset, scenes, missing_files)

    def list_missing_images(self, splits: Sequence[str]) -> list[Path]:
        """Return the missing directories and files that a method needs if it reads the images of `splits`."""
        files = dict.fromkeys(path for split in splits for path in self.missing_files.get(split, []))
        return [*sorted(self.dataset.missing_image_directories), *files]

    def describe_missing_data(self) -> list[str]:
        """Return one sentence that names all missing parts, or none if the download is complete."""
        parts = list(self.dataset.describe_missing_data(self.scenes))
        if paths := self.list_missing_images(list(self.missing_files)):
            parts.append(f"{len(paths):,} image files or directories, such as {paths[0]}")
        if not parts:
            return []
        return [f"The dataset is incomplete, so its scores are not the benchmark's. Missing: {'; '.join(parts)}."]
