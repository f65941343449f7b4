name: energy_score
scorer: energy_score
