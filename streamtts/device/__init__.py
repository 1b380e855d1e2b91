"""The device wing: the actors that run the model. It knows no client and no protocol."""
