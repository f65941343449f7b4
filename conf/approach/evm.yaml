name: evm
scorer: evm
settings: ${evm}
