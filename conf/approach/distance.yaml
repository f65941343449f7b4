name: distance
module: distance
head: distance
scorer: maxlogit
settings: ${distance}
