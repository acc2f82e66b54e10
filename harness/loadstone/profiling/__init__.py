"""Where the time goes inside a trial: spans, the frameworks' tracers, and what they add up to."""
