name: maxlogit
scorer: maxlogit
