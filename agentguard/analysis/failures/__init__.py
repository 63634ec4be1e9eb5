"""Finding which conversations failed, even if they reached their end, and why.

trails.py, wording.py   read one conversation for symptoms, such as a tool's error
guard_records.py        more symptoms, from broken rules and from reviewers' verdicts
neighbours.py           compares each conversation with those that have similar requests
risk.py                 ranks conversations by all of that
outcome_model.py        improves the ranking where some outcomes are known
grouping.py             turns symptoms that recur into issues
diagnosis.py            asks a language model for an issue's cause and fix
stage.py                runs these in order
"""
