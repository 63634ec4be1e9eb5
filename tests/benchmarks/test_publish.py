def test_a_saved_table_replaces_the_one_on_the_page(script, monkeypatch, tmp_path):
    script("harness").table(["k", "seconds"], [[10, 2.5]], name="speed")
    monkeypatch.setattr(script("publish"), "SUMMARIES", tmp_path)
    page = script("publish").filled("Before.\n<!-- table speed -->\nold\n<!-- end -->\nAfter.")
    assert page == (
        "Before.\n<!-- table speed -->\n\n| k | seconds |\n| --- | --- |\n| 10 | 2.5 |\n\n"
        "<!-- end -->\nAfter."
    )


def test_the_docs_show_the_summaries_as_they_are_kept(script):
    publish = script("publish")
    stale = [p.name for p in publish.PAGES if publish.filled(p.read_text()) != p.read_text()]
    assert stale == []


def test_every_kept_summary_is_shown(script):
    publish = script("publish")
    shown = {name for page in publish.PAGES for name in publish.BLOCK.findall(page.read_text())}
    assert {path.stem for path in publish.SUMMARIES.glob("*.json")} == shown


def test_a_chart_draws_each_value_with_its_interval(script, monkeypatch, tmp_path):
    rows = [["Bash", 40, "+2.5 (-1.0 to +6.0)", "+1.3"]]
    script("harness").table(["tasks", "n", "gain", "paper"], rows, name="policies-gains")
    monkeypatch.setattr(script("publish"), "SUMMARIES", tmp_path)
    (axes,) = script("publish").chart("policies-gains").axes
    assert list(axes.lines[0].get_xdata()) == [2.5]
    assert axes.collections[0].get_segments()[0][:, 0].tolist() == [-1, 6]
    assert axes.get_yticklabels()[0].get_text() == "Bash, n=40"
