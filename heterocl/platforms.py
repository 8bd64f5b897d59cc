"""Boards and their devices, under HeteroCL's module name."""

from hcl.devices.platforms import Platform, dev, import_json_platform

__all__ = ["Platform", "dev", "import_json_platform"]
