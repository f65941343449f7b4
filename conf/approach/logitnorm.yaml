name: logitnorm
module: logitnorm
scorer: msp
settings: ${logitnorm}
