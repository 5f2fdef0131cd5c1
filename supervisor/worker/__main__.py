"""The entry point of a template. Workers are forked from it, and return through here to exit.

A master of any version starts this module by name. That is why it stays here, though it imports the assembly.
"""

import gc

# Collections would only leave holes in the pages that workers are about to share.
gc.disable()

from supervisor.assembly.children import main  # noqa: E402

raise SystemExit(main())
