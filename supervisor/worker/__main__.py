"""The entry point of a template. Workers are forked from it, and return through here to exit."""

import gc

# Collections would only leave holes in the pages that workers are about to share.
gc.disable()

from supervisor.worker.template import main  # noqa: E402

raise SystemExit(main())
