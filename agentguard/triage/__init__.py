"""Deciding what to fix first, from what an analysis found.

The terminal, the HTML report and the dashboard all rank with this package, so they agree. It needs
no extra, because the dashboard must work where the analysis is not installed.
"""
