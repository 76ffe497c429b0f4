"""What `label` writes besides clouds: the client's page, the review page, and the lists of points."""
