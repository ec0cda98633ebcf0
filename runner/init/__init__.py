"""Works out a job from a data folder: `sources` and `layout` guess, `drafting` checks, `writing` words the file."""
