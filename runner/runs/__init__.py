"""The run folder: what it holds, who may write to it, and how it is read back."""
