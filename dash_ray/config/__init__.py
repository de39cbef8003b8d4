"""Every setting. Nothing here imports torch or Ray, so help and mistakes show at once."""
