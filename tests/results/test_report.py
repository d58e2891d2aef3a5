from tests.helpers import FROZEN, HOSTILE, read_csv, run_fit, write_images, write_pets


def open_report(browser, run_dir):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((run_dir / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    return page


def test_the_report_shows_the_runs_figures(browser, finished_run):
    summary, page = run_fit(finished_run, steps=60), open_report(browser, finished_run)
    assert f"accuracy {summary['metrics']['test/accuracy']:.1%}" in page.inner_text("#scores")
    assert "unlabeled images belong to your classes" in page.inner_text("#verdict > :first-child")
    for name, count in summary["unlabeled_counts"].items():
        row = page.locator("#counts tr", has=page.get_by_text(name, exact=True)).inner_text()
        assert f"{count['low']:,.0f} to {count['high']:,.0f}" in row
    assert page.locator("#calibration circle").count() == len(summary["diagnostics"]["reliability"])
    assert page.locator("#curves polyline").count() >= 3
    suspects = [row["id"] for row in read_csv(finished_run / "suspects.csv") if float(row["p_wrong"]) >= 0.3]
    assert page.locator("#suspects code").all_inner_texts() == suspects[:20]
    assert page.locator("#views img").count() == 20
    guesses = {row["id"]: row["best_guess"] for row in read_csv(finished_run / "predictions.csv")}
    for name, finds in zip(page.locator("#finds h3").all_inner_texts(), page.locator(".finds").all(), strict=True):
        assert {guesses[id] for id in finds.locator("code").all_inner_texts()} == {name}
    assert page.locator("#finds img").count() >= 10
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_hostile_names_are_text_and_warnings_come_with_the_verdict(browser, tmp_path):
    source = write_images(write_pets(tmp_path / "pets"), f"{HOSTILE}/{HOSTILE}.png", f"{HOSTILE}/b.png")
    run_fit(tmp_path / "run", source=source, steps=60)
    page = open_report(browser, tmp_path / "run")
    assert page.title() == "run · pu_lightning"
    assert page.locator("script, [onerror]").count() == 0
    assert HOSTILE in page.inner_text("#counts")
    assert HOSTILE in page.locator("#verdict .warning").first.inner_text()


def test_the_report_lists_the_mix_ups(browser, tmp_path):
    simulate = [
        "--data.simulate.wrong_labels",
        "0.3",
        "--data.simulate.confusions",
        "{zero: one, one: zero, two: three, three: two}",
    ]
    summary = run_fit(tmp_path, *simulate, model=FROZEN, steps=200)
    rows = open_report(browser, tmp_path).locator("#mix-ups tr").all_inner_texts()[1:]
    assert [row.split()[:2] for row in rows] == [[each["class"], each["label"]] for each in summary["mix_ups"]]
    assert set(rows[0].split()[:2]) in ({"zero", "one"}, {"two", "three"})
