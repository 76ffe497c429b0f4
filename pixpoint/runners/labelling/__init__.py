"""The jobs and data of `label`, which classifies a survey from a few of its own labels. See docs/own-survey.md."""
