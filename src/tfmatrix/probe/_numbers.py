"""Version numbers, as NVIDIA's libraries give them."""

import re
from typing import Tuple


def version_numbers(text: str) -> Tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", text))


def cuda_from_number(number: int) -> str:
    """Turn CUDA's number into a version: 11020 is 11.2."""
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn_from_number(number: int) -> str:
    """Turn cuDNN's number into a version: 8101 is 8.1.1 and, from cuDNN 9 on, 90300 is 9.3.0."""
    major, rest = divmod(number, 10000 if number >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
