name: vim
scorer: vim
settings: ${vim}
applies_to: [linear]
