"""Runs first in every interpreter that the tests start, since this folder is on their PYTHONPATH.

Importing torch and transformers makes millions of objects that stay, and the collector would walk them again and again.
"""

import atexit
import gc

gc.set_threshold(100_000, 50, 100)
atexit.register(gc.freeze)
