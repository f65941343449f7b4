name: msp
scorer: msp
