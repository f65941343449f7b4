"""The OmegaConf resolvers of the benchmark protocols' defaults."""

from omegaconf import DictConfig, OmegaConf


def get_default_val_share(share: float, *, _root_: DictConfig) -> float:
    """Return 0 if the job selects nothing on the val split, and else `share`.

    It does not read `approach`, so all approaches of a sweep get the same data.
    """
    selects_network = _root_.model.get("weights") != "pretrained" and _root_.trainer.get("monitor") != "epoch"
    callbacks = [callback for callback in _root_.callbacks.values() if isinstance(callback, DictConfig)]
    has_val_callback = any(str(callback.get("monitor")).startswith("val") for callback in callbacks)
    return share if selects_network or has_val_callback or _root_.threshold.get("tpr") else 0.0


def get_default_tpr(tpr: float, *, _root_: DictConfig) -> float | None:
    """Return `tpr`, unless the approach or `threshold.probability` sets the threshold."""
    is_set = _root_.approach.get("threshold") is not None or _root_.threshold.probability is not None
    return None if is_set else tpr


def get_default_probability(probability: float, *, _root_: DictConfig) -> float | None:
    """Return `probability` under max softmax, unless an override sets `threshold.tpr`."""
    # The default of `threshold.tpr` reads this value, so resolving it would be circular.
    has_tpr = not OmegaConf.is_interpolation(_root_.threshold, "tpr") and _root_.threshold.tpr is not None
    return probability if _root_.approach.scorer == "msp" and not has_tpr else None


OmegaConf.register_new_resolver("default_probability", get_default_probability)
OmegaConf.register_new_resolver("default_tpr", get_default_tpr)
OmegaConf.register_new_resolver("val_share_if_selecting", get_default_val_share)
