name: nci
scorer: nci
settings: ${nci}
applies_to: [linear]
