"""A user's own arrays, from JSON Lines or npz."""
