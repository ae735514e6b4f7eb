"""tfmatrix, with a folder's validation left out, so that installing can be timed alone."""

from unittest.mock import patch

from tfmatrix._cli import main
from tfmatrix._core.results import Result, Status
from tfmatrix._validate.folder_checks import FolderChecks

NOT_VALIDATED = Result("", "", None, Status.FAILED, ())

with patch.object(FolderChecks, "_probe", return_value=NOT_VALIDATED):
    main()
