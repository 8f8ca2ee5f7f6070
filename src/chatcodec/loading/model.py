"""What a model says about its chat format, wherever it was read from."""

from msgspec import Struct


class ModelSource(Struct, frozen=True):
    templates: dict[str, str]
    """Jinja text by name. A single template is named "default". Empty if the model has none."""
    special_tokens: dict[str, str]
    """The named tokens that a template sees as variables, such as `bos_token`."""
    end_tokens: tuple[str, ...]
    """The tokens that end a generation, the EOS first."""
