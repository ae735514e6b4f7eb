"""tfmatrix, with an environment's validation left out, so that installing can be timed alone."""

from unittest.mock import patch

from tfmatrix._cli import main
from tfmatrix._core.results import Result, Status
from tfmatrix._validate.prefix_checks import PrefixChecks

NOT_VALIDATED = Result("", "", None, Status.FAILED, ())

with patch.object(PrefixChecks, "_probe", return_value=NOT_VALIDATED):
    main()
