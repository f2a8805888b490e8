"""The hardware description that accompanies every timing."""

import os
import platform
from pathlib import Path


def describe_hardware() -> str:
    """Return the CPU model, the core count and the operating system."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    cpu_models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(cpu_models, platform.machine())}, {os.cpu_count()} cores, {platform.system()}"
