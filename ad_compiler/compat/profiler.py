"""The settings of MindSpore's profiler, which configurations list. `ad.profile` is the one here."""

from __future__ import annotations

from enum import Enum

_MEMBERS = {
    "AicoreMetrics": """
        PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB ResourceConflictRatio L2Cache
        MemoryAccess AiCoreNone=None
    """,
    "ExportType": "Db=db Text=text",
    "HostSystem": "CPU=cpu MEM=mem DISK=disk NETWORK=network OSRT=osrt",
    "ProfilerActivity": "NPU GPU CPU",
    "ProfilerLevel": "LevelNone Level0 Level1 Level2",
}
for _name, _members in _MEMBERS.items():
    _pairs = [(each.partition("=")[0], each.rpartition("=")[2]) for each in _members.split()]
    globals()[_name] = Enum(_name, _pairs)
__all__ = list(_MEMBERS)
