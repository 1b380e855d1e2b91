"""From a config to a device that is loaded, warm and measured."""
