import gc
import os
import signal

# Before NumPy, torch and ONNX Runtime load. Small problems are quickest on one thread.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from hypothesis import settings

# The tests import a great many lasting objects, which the default threshold walks too often.
gc.set_threshold(50_000)

# A script that starts the tests with `&` makes them ignore SIGINT. The programs that they start
# would inherit that, and the tests of Ctrl-C would wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
