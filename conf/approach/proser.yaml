name: proser
module: proser
starts_from_base: true
scorer: msp
scorer_settings: {extra_outputs: 1}
settings: ${proser}
