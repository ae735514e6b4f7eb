"""How `run --compare` judges the losses of its trials."""

import pytest

from tfmatrix._run.compare_runs import judge
from tfmatrix._run.trial_runs import Trial

LOSSES = [1.0, 0.9, 0.8, 0.7]
NAN = float("nan")
TIMED_OUT = 142


def judged(bridged, again=LOSSES, on_cpu=None, status=0, first=LOSSES):
    originals = iter([Trial(first, 0), Trial(again, 0)])
    return judge(lambda: next(originals), lambda: Trial(bridged, status), on_cpu and (lambda: Trial(on_cpu, 0)))


@pytest.mark.parametrize(
    ("trials", "outcome", "said"),
    [
        ({"bridged": [1.00001, 0.9001, 0.8003, 0.7005]}, "agree", "The losses of 4 steps agree"),
        ({"bridged": [1.0, 0.9], "status": TIMED_OUT}, "agree", "The losses of 2 steps agree"),
        ({"bridged": [1.0, 0.9, 0.8, 0.703], "again": [1.0, 0.9, 0.8, 0.698]}, "agree", "4 steps agree"),
        ({"bridged": [1.0005, 0.9, 0.8, 0.7]}, "differ", "from step 1"),
        ({"bridged": [1.0, 0.9, 0.8, 0.703]}, "differ", "from step 4"),
        ({"bridged": [1.0, 0.99, 0.98, 0.97], "again": [1.0, 0.9, 0.8, 0.5]}, "differ", "from step 2"),
        ({"bridged": [1.0, NAN, NAN, NAN]}, "differ", "from step 2"),
        ({"bridged": [1.0, 0.9], "status": 1}, "differ", "ended with status 1 after 2"),
        ({"bridged": [2.0, 2.0], "on_cpu": [2.0, 2.0]}, "differ", "on the GPU"),
        ({"bridged": [1.0, 2.0], "on_cpu": [1.0]}, "differ", "on the GPU"),
        ({"bridged": [2.0, 2.0], "on_cpu": LOSSES}, "cannot tell", "agree with it on the CPU"),
        ({"bridged": [1.0], "status": TIMED_OUT}, "cannot tell", "no update was judged"),
        ({"bridged": [], "status": TIMED_OUT}, "cannot tell", "within --timeout"),
        ({"bridged": [1.2, 1.1, 1.0, 0.9], "again": [1.1, 1.0, 0.9, 0.8]}, "cannot tell", "two runs of the original"),
        ({"bridged": [1.2, 1.1, 1.0, 0.9], "again": []}, "cannot tell", "two runs of the original"),
        ({"bridged": LOSSES, "first": [NAN]}, "cannot tell", "the first loss is nan"),
    ],
)
def test_outcomes(trials, outcome, said):
    found = judged(**trials)
    assert (found.outcome, said in found.text) == (outcome, True), found.text
