defaults: [transformers, _self_]
architecture: sentence-transformers/all-MiniLM-L6-v2
