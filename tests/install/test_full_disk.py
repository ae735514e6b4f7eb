"""A full disk, as uv and rattler tell of it."""

import errno

import pytest

from tfmatrix._core.errors import HostError, raise_if_tool_ran_out_of_disk


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_or_quota_is_named_and_no_other_error_is_taken_for_one(number, tmp_path):
    raise_if_tool_ran_out_of_disk(f"failed to write (os error {errno.EACCES})", tmp_path)
    with pytest.raises(HostError, match=f"The disk of {tmp_path} is full"):
        raise_if_tool_ran_out_of_disk(f"failed to write (os error {number})", tmp_path)
