"""Writing small trace files, and importing them."""

import csv
import io
import json

from agentguard.messages import text_of
from agentguard.store import temporary_store


def imported(tmp_path, content, name="in.txt", **options):
    """Import one file, and return its conversations and its faults without the file's name."""
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with temporary_store() as store:
        report = store.import_files(path, **options)
        assert store.import_files(path, **options).new_messages == 0
        return list(store.conversations()), [str(f).removeprefix(str(path)) for f in report.faults]


def write_tables(folder, *tables):
    """Write each text of `id,role,text` rows to 0.csv, 1.csv and so on."""
    for name, rows in enumerate(tables):
        (folder / f"{name}.csv").write_text("id,role,text\n" + rows)


def numbered(who, numbers, form="{}"):
    """Return a row for each number, in which `who` says that number."""
    return "".join(f"{form.format(n)},user,{who} {n}\n" for n in numbers)


def report_of(tmp_path, content, **options):
    """Import one file of text, and return the report."""
    (tmp_path / "in").write_text(content)
    with temporary_store() as store:
        return store.import_files(tmp_path / "in", **options)


def as_lines(records):
    """Return records as JSON Lines."""
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(records, encode=json.dumps):
    """Return records as CSV. `encode` writes the cells that are lists or objects."""
    file = io.StringIO()
    writer = csv.DictWriter(file, list({key: None for record in records for key in record}))
    writer.writeheader()
    for record in records:
        writer.writerow({k: encode(v) if type(v) in (list, dict) else v for k, v in record.items()})
    return file.getvalue()


def gist(messages):
    """Return each message as "role: text", with calls as name(arguments), for comparing."""
    lines = []
    for message in messages:
        functions = (call["function"] for call in message.get("tool_calls") or ())
        called = (f"{f['name']}({json.loads(f['arguments'])})" for f in functions)
        lines.append(f"{message['role']}: {' '.join(filter(None, [text_of(message), *called]))}")
    return lines
