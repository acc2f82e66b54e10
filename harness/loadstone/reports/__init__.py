"""Tables, plots and pages. Each is a function of a result folder."""
