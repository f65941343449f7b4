name: nnguide
scorer: nnguide
settings: ${nnguide}
applies_to: [linear, reciprocal]  # It presumes a positive logsumexp of the logits.
