"""As many of Beam's stages as fedtf's job has, set up as it sets them, with nothing in them."""

import functools
import logging
import os

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

logging.getLogger("apache_beam").setLevel(logging.ERROR)


class Options(PipelineOptions):
    view_as = functools.lru_cache(PipelineOptions.view_as)


class Nothing(beam.DoFn):
    def __dir__(self):
        return ["process"]

    def process(self, _):
        yield 0, 0


def run(stages):
    options = Options([], save_main_session=False, direct_num_workers=os.cpu_count())
    with beam.Pipeline(FnApiRunner(), options) as job:
        keys = job | beam.Impulse() | beam.ParDo(Nothing())
        for n in range(stages):
            grouped = keys | f"group {n}" >> beam.GroupByKey()
            keys = grouped | f"step {n}" >> beam.ParDo(Nothing())


if __name__ == "__main__":
    run(6)
