"""Code that runs only in the children of the master: templates, workers and offload processes."""

import os

OWN_CODE = os.path.dirname(os.path.dirname(__file__)) + os.sep
"""What the file names of our own frames begin with."""
