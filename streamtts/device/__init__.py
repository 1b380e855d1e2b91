"""The device wing: admission, and the actors that run the model. It knows no socket and no protocol."""
