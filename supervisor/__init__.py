"""A preforking supervisor and server for ASGI apps.

Import its submodules: `server`, `cluster`, `offload` and `throttle`.
"""

# supervisord ships a package of the same name, and either copy of this file may be the one installed.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
