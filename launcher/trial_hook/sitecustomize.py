"""The start-up hook of `kerntap try`. Python imports it because its folder is first on PYTHONPATH."""

import os
import sys

import kerntap_try

kerntap_try.start()

# The program gets its usual sys.path back, and the sitecustomize that this one has hidden.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_hook = sys.modules.pop(__name__)
try:
    __import__("sitecustomize")
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault(__name__, _hook)
