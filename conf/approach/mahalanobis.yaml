name: mahalanobis
scorer: mahalanobis
settings: ${mahalanobis}
