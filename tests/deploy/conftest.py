import pytest
from harness import Workspace, write_imagenet

CLASSES = ["=cat", "café, noir", "unknown", "other", "unseen"]
ROLES = "protocol.negative=[other]", "protocol.unknown=[unseen]"


class PhotoWorkspace(Workspace):
    """Runs jobs on a directory of photos, whose path is relative to the workspace."""

    def __init__(self, root):
        super().__init__(root)
        write_imagenet(root / "photos", CLASSES, train=25, val=4)
        self.images = root / "photos" / "val"

    def run(self, *overrides, roles=ROLES):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.root)
            return super().run(
                "protocol=folder", "data.root=photos", "data.batch_size=16", *roles, *overrides
            )


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    return PhotoWorkspace(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def isolated_photos(tmp_path):
    """For tests that modify the data or the store."""
    return PhotoWorkspace(tmp_path)


@pytest.fixture(scope="package")
def job(photos):
    return photos.run("optimizer.lr=0.02", "trainer.max_epochs=6")
