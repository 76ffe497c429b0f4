"""The scores of one split of a leaderboard, and their estimates."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.spatial import KDTree

from pixpoint.reports.glossary import get_modality
from pixpoint.reports.render.table import Number
from pixpoint.reports.results import Entry, Leaderboard
from pixpoint.scoring.metrics import select_fixed_classes
from pixpoint.scoring.pairwise_tests import compute_test_weights
from pixpoint.scoring.regions import MIN_REGIONS, assign_regions
from pixpoint.scoring.statistics import Estimate, RegionCounts, estimate_difference, estimate_score, sum_by_region
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import ORACLE, Row

RowKey = tuple[str, str]  # method, variant


@dataclass(frozen=True)
class RegionPartition:
    """The regions of one scope. They depend on the labels only."""

    units: np.ndarray  # (blocks, 3): scene, x and y; for pixels (images, 2): scene and view
    region_index: np.ndarray  # per unit
    support: np.ndarray  # (regions, classes) true point counts
    site_names: list[str]

    @property
    def region_count(self) -> int:
        return len(self.support)

    @property
    def has_intervals(self) -> bool:
        return self.region_count >= MIN_REGIONS

    @property
    def are_sites(self) -> bool:
        return len(self.site_names) >= MIN_REGIONS

    @property
    def region_noun(self) -> str:
        return "site" if self.are_sites else "region"

    @property
    def region_names(self) -> list[str]:
        return self.site_names if self.are_sites else [f"region {index + 1}" for index in range(self.region_count)]

    @cached_property
    def fixed_classes(self) -> np.ndarray:
        return select_fixed_classes(self.support.T)

    @cached_property
    def test_weights(self) -> np.ndarray:
        return compute_test_weights(self.support)

    def find_regions(self, units: np.ndarray) -> np.ndarray:
        """Return each unit's region. Blocks that another version laid out differently take the nearest block's."""
        if np.array_equal(units, self.units):
            return self.region_index
        scale = np.array([1e9, *[1.0] * (units.shape[1] - 1)])  # keeps scenes apart
        return self.region_index[KDTree(self.units * scale).query(units * scale)[1]]


class SplitScores:
    def __init__(self, leaderboard: Leaderboard, split: str) -> None:
        self.leaderboard = leaderboard
        self.run = leaderboard.run
        self.split = split
        self.entries: dict[RowKey, list[Entry]] = {}  # sorted by seed
        self.duplicate_rows: list[Row] = []  # seeds that repeat another seed's predictions
        for entry in sorted(leaderboard.finished, key=lambda entry: entry.row.seed):
            if split in entry.row.scores:
                seeds = self.entries.setdefault(entry.row.identity[:2], [])
                if entry.row.reads_external_files and any(self._have_equal_scores(entry, other) for other in seeds):
                    self.duplicate_rows.append(entry.row)
                else:
                    seeds.append(entry)
        duplicates = {row.identity for row in self.duplicate_rows}
        self._values: dict[tuple[str, ...], list[float]] = {}
        for _, row_split, method, variant, seed, *name, value in leaderboard.frame.itertuples(index=False):
            if row_split == split and (method, variant, seed) not in duplicates:
                self._values.setdefault((method, variant, *name), []).append(value)
        self.get_partition = cache(self._build_partition)
        self.get_counts = cache(self._build_counts)
        self.get_test_counts = cache(self._build_test_counts)
        self.get_analyses = cache(self._read_analyses)

    def _have_equal_scores(self, first: Entry, second: Entry) -> bool:
        expected = second.read_confusions(self.split)
        return all(
            np.array_equal(counts, expected.get(name, ())) for name, counts in first.read_confusions(self.split).items()
        )

    def get_values(self, key: RowKey, scope: str = "all", metric: str = "miou", class_name: str = "") -> list[float]:
        """Return a value per seed, or none if the row lacks this metric."""
        return self._values.get((*key, scope, metric, class_name), [])

    def get_mean(self, key: RowKey, scope: str = "all", metric: str = "miou") -> float:
        """Return the mean over seeds, or NaN if the row lacks this metric."""
        return float(np.mean(self.get_values(key, scope, metric) or np.nan))

    def list_metrics(self, scope: str) -> list[str]:
        return list(dict.fromkeys(name[3] for name in self._values if name[2] == scope and not name[4]))

    def make_cell(self, key: RowKey, scope: str, metric: str, class_name: str = "") -> Number | None:
        values = self.get_values(key, scope, metric, class_name)
        if not values:
            return None
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return Number(float(np.mean(values)), deviation=deviation, better=int(self.is_ranked(key)))

    def get_row(self, key: RowKey) -> Row:
        """Return the row of the lowest seed."""
        return self.entries[key][0].row

    def get_title(self, key: RowKey) -> str:
        return self.get_row(key).title

    def get_modality(self, key: RowKey) -> str | None:
        return get_modality(self.get_row(key))

    def is_ranked(self, key: RowKey) -> bool:
        row = self.get_row(key)
        return row.paradigm != ORACLE and row.settings.get("full_resolution", True)

    def sort_rows(self, scope: str = "all") -> list[RowKey]:
        """Return the rows with a score on `scope`, by descending mIoU. Unranked rows come last."""
        keys = [key for key in self.entries if self.get_values(key, scope)]
        return sorted(keys, key=lambda key: (not self.is_ranked(key), -self.get_mean(key, scope), key))

    @cached_property
    def ranked(self) -> list[RowKey]:
        return list(filter(self.is_ranked, self.sort_rows()))

    def find_best(self, modality: str) -> RowKey | None:
        return next((key for key in self.ranked if self.get_modality(key) == modality), None)

    @property
    def seed_counts(self) -> list[int]:
        """The distinct numbers of seeds that rows have, ascending."""
        return sorted({len(entries) for entries in self.entries.values()})

    @property
    def fold_count(self) -> int:
        """0 without cross-validation, which never covers a test split."""
        return self.run.protocol.get("cross_validate", 0) if self.split == "val" else 0

    def sum_confusions(self, key: RowKey, scope: str) -> np.ndarray:
        """Return the confusion matrix over all blocks and seeds."""
        return np.sum([entry.read_confusions(self.split)[scope].sum(axis=0) for entry in self.entries[key]], axis=0)

    def estimate_score(self, key: RowKey, scope: str = "all", metric: str = "miou") -> Estimate:
        """Return the leaderboard's mean over seeds, with the variance of that same statistic."""
        return replace(estimate_score(self.get_counts(key, scope), metric), value=self.get_mean(key, scope, metric))

    def _build_test_counts(self, key: RowKey, scope: str) -> RegionCounts:
        return self.get_counts(key, scope).apply_weights(self.get_partition(scope).test_weights)

    def estimate_difference(self, first: RowKey, second: RowKey, scope: str = "all") -> Estimate:
        """Return first minus second in the test statistic, which is not the leaderboard's mIoU."""
        return estimate_difference(self.get_test_counts(first, scope), self.get_test_counts(second, scope))

    def _read_analyses(self, key: RowKey) -> list[dict[str, np.ndarray]]:
        return [
            read_arrays(entry.directory / entry.row.scores[self.split] / "analysis.h5") for entry in self.entries[key]
        ]

    def _build_partition(self, scope: str) -> RegionPartition:
        confusions = self.entries[self.sort_rows(scope)[0]][0].read_confusions(self.split)
        units, matrices = confusions[_get_unit_name(scope)], confusions[scope]
        point_counts = matrices.sum(axis=(1, 2))
        scene = units[:, 0]
        site_names, scene_sites = np.unique([s["place"] for s in self.run.scenes[self.split]], return_inverse=True)
        site = scene_sites[scene]
        frame = np.zeros_like(scene) if self.run.shared_frame and scope != "pixels" else scene
        region_index = assign_regions(np.column_stack([site, frame, units[:, 1], units[:, -1]]), point_counts)
        support = sum_by_region(matrices, region_index, region_index.max() + 1)[:, 1]
        return RegionPartition(units, region_index, support, site_names[np.unique(site[point_counts > 0])].tolist())

    def _build_counts(self, key: RowKey, scope: str) -> RegionCounts:
        partition, official = self.get_partition(scope), self.run.official
        name = f"{scope}_weighted" if official and official["weighted"] else scope
        seed_sums = []
        for entry in self.entries[key]:
            confusions = entry.read_confusions(self.split)
            region_index = partition.find_regions(confusions[_get_unit_name(scope)])
            seed_sums.append(
                sum_by_region(confusions.get(name, confusions[scope]), region_index, partition.region_count)
            )
        sums = np.array(seed_sums)
        class_mask = (
            sums.any(axis=(0, 1, 2)) | bool(official.get("every_class")) if official else partition.fixed_classes
        )
        models = [frozenset(entry.row.models) for entry in self.entries[key]]
        return RegionCounts(sums, class_mask, models, not partition.are_sites, self.fold_count)


def _get_unit_name(scope: str) -> str:
    return "images" if scope == "pixels" else "blocks"


def load_split_scores(leaderboard: Leaderboard) -> list[SplitScores]:
    scored_splits = set(leaderboard.frame["split"])
    return [SplitScores(leaderboard, split) for split in leaderboard.run.protocol["splits"] if split in scored_splits]
