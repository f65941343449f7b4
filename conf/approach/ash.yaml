name: ash
scorer: ash
settings: ${ash}
applies_to: [linear]
