name: kernel_ridge
scorer: kernel_ridge
settings: ${kernel_ridge}
