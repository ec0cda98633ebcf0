"""Pure functions from config, survey and device to a plan, or to findings."""
