from support import python

PROGRAM = """
import logging, multiprocessing, random, sys, numpy as np, psutil, fedtf
def convert(name):
    return str(fedtf.convert({"train": (np.eye(40), np.arange(40) % 2)}, f"{sys.argv[1]}/{name}"))
sys.modules["apitools"] = None  # as without the gcp extra
fedtf.convert
state = random.getstate()
convert("a")
assert random.getstate() == state
assert (logging.getLogger().handlers, psutil.Process().children()) == ([], [])
multiprocessing.set_start_method("fork")
with multiprocessing.Pool(1) as pool:
    print(pool.apply_async(convert, ["b"]).get(timeout=60))
"""


def test_a_job_leaves_the_programs_draws_logging_and_processes_alone(tmp_path):
    finished = python("-c", PROGRAM, tmp_path)
    assert "40 rows" in finished.stdout, finished.stderr
    assert "apitools" not in finished.stderr
