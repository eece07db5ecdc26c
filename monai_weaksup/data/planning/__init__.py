"""From a data set and the hardware to a plan."""
