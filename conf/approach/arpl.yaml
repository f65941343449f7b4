name: arpl
module: arpl
head: reciprocal
scorer: maxlogit
settings: ${arpl}
