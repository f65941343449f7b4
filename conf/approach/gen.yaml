name: gen
scorer: gen
settings: ${gen}
