"""A model on the hub or in a directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from osr_bench.errors import InputError
from osr_bench.utils.extras import import_extra
from osr_bench.utils.paths import expand_path


def import_transformers() -> Any:
    return import_extra("transformers", "transformers")


@dataclass(frozen=True)
class Repository:
    """Loads the parts of one model.

    Args:
        architecture: A name on the hub, or a directory.
        revision: A branch, tag or commit on the hub.
        trust_remote_code: Whether the repository's own Python files may run.
    """

    architecture: str
    revision: str | None = None
    trust_remote_code: bool = False

    @property
    def location(self) -> str:
        directory = expand_path(self.architecture)
        return str(directory) if directory.is_dir() else self.architecture

    def load_part(self, auto_class: str, **arguments: Any) -> Any:
        """Return `transformers.<auto_class>.from_pretrained(...)`. Raises `InputError` for any failure."""
        options = {"revision": self.revision, "trust_remote_code": self.trust_remote_code}
        with self.translate_errors():
            return getattr(import_transformers(), auto_class).from_pretrained(
                self.location, **options, **arguments
            )

    def read_json(self, name: str) -> Any:
        """Return the content of a file, or None if the model has none of this name."""
        with self.translate_errors():
            file = import_transformers().utils.cached_file(
                self.location, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
            )
            return file and json.loads(Path(file).read_bytes())

    def load_config(self, modality: str) -> Any:
        """Return the model's config. Raises `InputError` unless the model reads `modality`."""
        transformers, config = import_transformers(), self.load_part("AutoConfig")
        if config.model_type == "timm_wrapper":
            raise InputError(
                f"This is a timm model. Use model=timm model.architecture=hf-hub:{self.architecture}."
            )
        model_class = transformers.MODEL_MAPPING.get(type(config), None)
        if isinstance(model_class, type) and not hasattr(model_class, "get_image_features"):
            input_name = getattr(model_class, "main_input_name", "")
            own = {"pixel_values": "images", "input_ids": "text"}.get(input_name, input_name)
            if own != modality:
                raise InputError(f"{self.architecture} reads {own}, and the protocol has {modality}.")
        return config

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Also hides the library's reports of unused weights, which are checked by the caller."""
        logging = import_transformers().logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        hook = logging.set_tqdm_hook(lambda create, args, kwargs: create(*args, **kwargs | {"disable": None}))
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())
            if "trust_remote_code" in cause and not self.trust_remote_code:
                cause = "it contains its own code. If you trust that, set model.trust_remote_code=true."
            raise InputError(f"transformers cannot load {self.architecture}: {cause[:500]}") from error
        finally:
            logging.set_verbosity(verbosity)
            logging.set_tqdm_hook(hook)
