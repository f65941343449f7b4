name: openmax
scorer: openmax
settings: ${openmax}
applies_to: [linear, reciprocal]  # It presumes a positive top logit.
