"""Writing small trace files, and importing them."""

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
