name: ghost
scorer: ghost
applies_to: [linear, reciprocal]  # It presumes a positive top logit.
