name: postmax
scorer: postmax
applies_to: [linear, reciprocal]  # It presumes a positive top logit.
