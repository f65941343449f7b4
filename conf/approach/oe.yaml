name: oe
module: oe
scorer: msp
settings: ${oe}
