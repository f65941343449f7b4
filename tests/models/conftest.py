import pytest
from harness import write_imagenet
from huggingface_hub import constants, hf_hub_download


@pytest.fixture
def photos(workspace):
    """Five classes, n01440764 (tench) to n01494475 (hammerhead), which are ImageNet's first outputs."""
    wnids = ["n01440764", "n01443537", "n01484850", "n01491361", "n01494475"]
    return write_imagenet(workspace.root / "all", wnids, train=15).joinpath("train").rename("photos")


@pytest.fixture
def require_model(monkeypatch):
    # The hub's HTTP client raises OverflowError for a configured timeout above 2**31 milliseconds.
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 2_000_000))

    def download_config(name):
        try:
            hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
        return name

    return download_config
