"""Feeds stdin to the real crunchstat-summary, and prints its totals and maxima as JSON.

Its command would ask an Arvados server first, so this calls the library. Parse warnings go to stderr.
"""

import json
import sys

from crunchstat_summary.reader import StubReader
from crunchstat_summary.summarizer import Summarizer

summarizer = Summarizer(StubReader(sys.stdin))
summarizer.run()
json.dump({"totals": summarizer.job_tot, "maxima": summarizer.stats_max}, sys.stdout)
