name: eos
module: eos
scorer: msp
settings: ${eos}
