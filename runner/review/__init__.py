"""Ranks the labels that may be wrong, or the images to label next, and writes the page that shows them."""
