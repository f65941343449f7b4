name: garbage
module: garbage
scorer: msp
scorer_settings: {extra_outputs: 1}
