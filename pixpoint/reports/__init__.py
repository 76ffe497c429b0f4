"""Tables, pictures and the page of a run. Needs neither torch nor the data."""
