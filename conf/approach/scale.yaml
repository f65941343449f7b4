name: scale
scorer: scale
settings: ${scale}
applies_to: [linear]
