"""Progress (`log.info`) and cautions (`log.warning`). The command prints both to stderr."""

import logging

log = logging.getLogger("dynamend")
