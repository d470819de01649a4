"""The data layer for federated and decentralised learning in TensorFlow."""

import lazy_loader

# The names are listed in __init__.pyi. TensorFlow, Beam and Keras load only when one needs them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
