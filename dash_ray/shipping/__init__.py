"""A trained ensemble out of its run: the exported folder, predicting with it and scoring it."""
