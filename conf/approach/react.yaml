name: react
scorer: react
settings: ${react}
applies_to: [linear]
