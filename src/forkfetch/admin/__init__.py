"""Watching and repairing a forkfetch system, given only its Redis URL. Only the names in `__all__` are public."""

from forkfetch.admin.api import Admin
from forkfetch.admin.batches import BatchInfo, MemberInfo
from forkfetch.admin.changes import Changes
from forkfetch.admin.finding import Finding
from forkfetch.admin.job_info import JobInfo, State
from forkfetch.admin.listing import Page
from forkfetch.admin.overview import CronInfo, MasterInfo, Overview, RunningJob
from forkfetch.admin.schedules import ScheduleInfo
from forkfetch.store.stats import KeyInfo, LimitInfo, LockInfo, QueueInfo

__all__ = [
    "Admin",
    "BatchInfo",
    "Changes",
    "CronInfo",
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
    "RunningJob",
    "ScheduleInfo",
    "State",
]
