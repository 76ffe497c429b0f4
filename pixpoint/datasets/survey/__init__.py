"""A user's data, described by a dataset.yaml. docs/own-survey.md gives the format."""

from pixpoint.datasets.survey.dataset import Site, Survey
from pixpoint.datasets.survey.description import RECIPE_KEYS
from pixpoint.datasets.survey.files import SurveyFiles

__all__ = ["RECIPE_KEYS", "Site", "Survey", "SurveyFiles"]
