"""hcl: declare compute stages, schedule them, then run, simulate or emit them."""

import os

import lazy_loader

__version__ = "0.1.0"

# HeteroCL's module paths, such as `hcl.op.bnn` and `hcl.debug`, are the files in `heterocl/`.
__path__.append(os.path.join(os.path.dirname(__path__[0]), "heterocl"))

# `__init__.pyi` lists the public names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
