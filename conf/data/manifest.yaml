# A CSV or TSV table with a row per sample. Set `manifest`.
kind: manifest
