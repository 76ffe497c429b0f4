"""Data checks (`check`), smoke tests (`doctor`) and resource estimation (`run --dry-run`)."""
