name: energy
module: energy
scorer: energy_score
settings: ${energy}
