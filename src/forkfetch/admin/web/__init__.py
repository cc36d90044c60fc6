"""The dashboard, which needs the extra `web`. Only `dashboard` is public."""

from forkfetch.admin.web.site import dashboard

__all__ = ["dashboard"]
