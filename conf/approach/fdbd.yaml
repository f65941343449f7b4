name: fdbd
scorer: fdbd
settings: ${fdbd}
applies_to: [linear]
