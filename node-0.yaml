model: synthetic
