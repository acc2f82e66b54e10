"""Language models: one from the hub, and a stand-in of known timing."""
