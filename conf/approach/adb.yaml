name: adb
module: adb
starts_from_base: true
head: distance
scorer: maxlogit
threshold: 0  # The score is the radius minus the distance.
settings: ${adb}
