import re

import pytest

from dynamend.report.page import MAX_TABLE_ROWS, writing

AWKWARD = r"<script>alert(1)</script> $\frac$ 東京"


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    with writing(tmp_path / "page.html", AWKWARD, AWKWARD) as page:
        page.heading("First")
        page.heading(AWKWARD)
        page.caution(AWKWARD)
        page.cards([(AWKWARD, AWKWARD)])
        page.table([{AWKWARD: AWKWARD}])
        with page.figure(AWKWARD) as axes:
            axes[0, 0].bar([AWKWARD], [3], log=True, label=AWKWARD)
            axes[0, 0].set_title(AWKWARD)
            axes[0, 0].legend()
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    assert {link[0] for link in re.findall(r'(?:src|href)="([^"]*)"', html)} == {"#", "d"}
    assert not any("$" in label.get_text() for label in axes[0, 0].get_yticklabels(which="both"))


def test_long_tables_are_cut(tmp_path):
    with writing(tmp_path / "page.html", "") as page:
        page.table([{"n": 1234.5}] * (MAX_TABLE_ROWS + 7))
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert html.count("1,234") == MAX_TABLE_ROWS
    assert "7 more rows" in html


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(ZeroDivisionError), writing(tmp_path / "page.html", "") as page:
        page.text(str(1 / 0))
    assert not list(tmp_path.iterdir())
