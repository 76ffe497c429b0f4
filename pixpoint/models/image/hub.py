"""Pretrained weights from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from pixpoint.errors import InputError, describe_error

# Those of the built-in recipes. Other repositories use their latest revision.
_PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def download_hub_weights(repository: str, setting: str) -> Path:
    """Return the cached file of the repository's weights. `setting` is named in the error message."""
    try:
        return Path(hf_hub_download(repository, "model.safetensors", revision=_PINNED_REVISIONS.get(repository)))
    except Exception as error:  # the errors of its HTTP client and of hf_xet share no other base class
        cause = describe_error(error).partition("\n")[0]
        raise InputError(
            f"The weights of {repository} cannot be had ({cause}). Run 'pixpoint fetch' with network access, "
            f"give a checkpoint with --set {setting}=PATH, or choose --set {setting}=random."
        ) from error


def get_hub_revision(repository: str, setting: str) -> str:
    """Return the commit of `download_hub_weights`, which is the name of its snapshot directory."""
    return download_hub_weights(repository, setting).parent.name
