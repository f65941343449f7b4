name: entropy
scorer: entropy
