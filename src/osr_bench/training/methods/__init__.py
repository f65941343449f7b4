"""One LightningModule for each training method, with its loss and its paper."""
