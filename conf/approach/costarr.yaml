name: costarr
scorer: costarr
applies_to: [linear]
