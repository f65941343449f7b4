name: knn
scorer: knn
settings: ${knn}
