# A feature pyramid network: a light decoder that sums all resolutions.
kind: fpn
