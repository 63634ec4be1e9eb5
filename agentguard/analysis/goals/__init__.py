"""Finding what users wanted: grouping their requests into goals, and naming each goal.

`discovery.py` runs the steps: embed the requests, group them, and update the catalogue of goals.
"""
