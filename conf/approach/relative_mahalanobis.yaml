name: relative_mahalanobis
scorer: relative_mahalanobis
settings: ${relative_mahalanobis}
