name: mahalanobis_plus_plus
scorer: mahalanobis_plus_plus
settings: ${mahalanobis_plus_plus}
