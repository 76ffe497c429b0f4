"""The rows of results.csv. `score` needs only these, so this module imports neither pandas nor h5py."""

from collections.abc import Mapping, Sequence

from pixpoint.scoring.metrics import MetricValue

COLUMNS = ["benchmark", "split", "method", "variant", "seed", "scope", "metric", "class", "value"]
Record = tuple[str, str, str, str, int, str, str, str, float]  # of those columns


def to_records(row: tuple[str, str, str, str, int], by_scope: Mapping[str, Sequence[MetricValue]]) -> list[Record]:
    return [(*row, scope, *measure) for scope, measures in by_scope.items() for measure in measures]
