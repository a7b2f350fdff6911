"""A forecast's candidates and their features. The names in `__init__.pyi` load on use, so completion does without."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
