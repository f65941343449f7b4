name: bcr
module: bcr
head: distance
scorer: maxlogit
settings: ${bcr}
