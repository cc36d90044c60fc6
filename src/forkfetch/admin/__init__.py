"""Watching and repairing a forkfetch system, given only its Redis URL. Only the names in `__all__` are public."""

from forkfetch.admin.api import Admin
from forkfetch.admin.batches import BatchInfo, MemberInfo
from forkfetch.admin.changes import Changes
from forkfetch.admin.error_groups import ErrorGroup
from forkfetch.admin.finding import Finding
from forkfetch.admin.history import QueueStats, RunStats, Stats, StatsPoint
from forkfetch.admin.job_info import JobInfo, State
from forkfetch.admin.listing import Page
from forkfetch.admin.locks import LockInfo
from forkfetch.admin.lookup import EndedJob
from forkfetch.admin.overview import MasterInfo, Overview, RunningJob
from forkfetch.admin.schedules import CronInfo, ScheduleInfo
from forkfetch.protocol.stats import KeyInfo, LimitInfo, QueueInfo

__all__ = [
    "Admin",
    "BatchInfo",
    "Changes",
    "CronInfo",
    "EndedJob",
    "ErrorGroup",
    "Finding",
    "JobInfo",
    "KeyInfo",
    "LimitInfo",
    "LockInfo",
    "MasterInfo",
    "MemberInfo",
    "Overview",
    "Page",
    "QueueInfo",
    "QueueStats",
    "RunStats",
    "RunningJob",
    "ScheduleInfo",
    "State",
    "Stats",
    "StatsPoint",
]
