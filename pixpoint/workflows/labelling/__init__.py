"""The steps of `label` around its jobs: importing the user's answers, and writing the output directory."""
