"""Registries of custom components. A setting names one by its plug-in name or, from Python, by its class."""

from pixpoint.registry import Registry

LOSSES = Registry("loss", "pixpoint.losses")
ENCODERS = Registry("encoder", "pixpoint.encoders")
BACKBONES = Registry("backbone", "pixpoint.backbones")

COMPONENT_REGISTRIES = {"loss": LOSSES, "encoder": ENCODERS, "network": BACKBONES}  # by the setting that names them
