"""The Beam job: its graph, its runners, and what carries errors and progress back."""

import logging

from fedtf.pipelines.job.beam_logging import own_logging

with own_logging(logging.ERROR):  # As it loads, Beam warns of each extra that is not installed.
    from fedtf.pipelines.job import isolation as isolation
