name: ood
scorer: ood
settings: ${ood}
