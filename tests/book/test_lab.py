"""A real JupyterLab in Chromium: saving a notebook updates its script, and the widgets answer."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect
from support import GPT2, ROOT

pytestmark = pytest.mark.server
expect.set_options(timeout=300_000)


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """The server's folder, and a function that opens a notebook from it."""
    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    (book := home / "book").mkdir()
    flags = f"--no-browser --allow-root --ip=127.0.0.1 --IdentityProvider.token={token} --LabApp.news_url=None"
    flags += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --LabApp.extension_manager=readonly"
    folders = {f"JUPYTER{name}_DIR": str(home) for name in ("_RUNTIME", "_CONFIG", "_DATA", "LAB_WORKSPACES")}
    command = [sys.executable, "-m", "jupyterlab", str(book), *flags.split()]

    def open_notebook(name):
        page = context.new_page()
        page.set_default_timeout(300_000)
        page.goto(f"{url}/lab/workspaces/{name}/tree/{name}.ipynb?token={token}")
        return page

    with subprocess.Popen(command, env=os.environ | folders, stderr=subprocess.DEVNULL) as server:
        try:
            while not list(home.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            url = f"http://127.0.0.1:{json.loads(next(home.glob('jpserver-*.json')).read_text())['port']}"
            with browser.new_context(viewport={"width": 1200, "height": 4500}) as context:
                yield book, open_notebook
        finally:
            server.terminate()


def test_jupyterlab_draws_a_chapter_and_keeps_its_pair_in_step(lab):
    book, open_notebook = lab
    for suffix in ("py", "ipynb"):
        shutil.copy(ROOT / "book" / f"fourier.{suffix}", book)
    original = (book / "fourier.py").read_text()
    with open_notebook("fourier") as page:
        page.locator(".js-plotly-plot .main-svg").first.wait_for()
        page.locator(".jp-CodeCell .cm-line", has_text="seed = 0").first.click()
        page.keyboard.press("End")
        page.keyboard.type("7")
        with page.expect_response(
            lambda response: response.request.method == "PUT" and "fourier.ipynb" in response.url
        ):
            page.keyboard.press("ControlOrMeta+s")
    assert (book / "fourier.py").read_text() == original.replace("seed = 0\n", "seed = 07\n")


def run_all(page):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()


_MISTAKE = [
    "import time\nfrom numlib import plant_embeddings\nfrom numlib.runs import begin, progress\nbegin(seed=0)",
    "for _ in progress(range(40), 'counting'):\n    time.sleep(0.1)\nprint('counted')",
    "plant_embeddings(periods=(0,))",
    "print(len(plant_embeddings()), 'values')",
]


def test_a_finished_bar_leaves_nothing_and_a_mistake_stops_only_its_own_cell(lab):
    book, open_notebook = lab
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in _MISTAKE])
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, book / "mistake.ipynb")
    with open_notebook("mistake") as page:
        page.get_by_text("| Idle").wait_for()
        run_all(page)
        _, counting, mistake, later = page.locator(".jp-CodeCell .jp-Cell-outputArea").all()
        expect(counting).to_contain_text("counting:")
        expect(mistake).to_contain_text("NumlibError")
        expect(mistake).not_to_contain_text("Traceback")
        expect(counting).not_to_contain_text("counting:")
        assert counting.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

        page.locator(".jp-CodeCell .cm-line", has_text="'values'").click()
        page.keyboard.press("Shift+Enter")
        expect(later).to_contain_text("1000 values")


def retype(page, line, text):
    page.locator(".jp-CodeCell .cm-line", has_text=line).first.click()
    page.keyboard.press("End")
    page.keyboard.press("Shift+Home")
    page.keyboard.insert_text(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line", "mistake", "message", "mended"),
    [
        ("embeddings", "seed = 0", "seed = 'one'", "seed", "seed = 1"),
        ("fourier", 'model = "ibm', 'model = "./no-such-folder"', "neither a local path", f'model = "{GPT2}"'),
    ],
)
def test_a_learner_mistypes_a_parameter_mends_it_and_runs_the_chapter(lab, name, line, mistake, message, mended):
    book, open_notebook = lab
    notebook = nbformat.read(ROOT / "book" / f"{name}.ipynb", 4)
    del notebook.metadata["jupytext"]
    notebook.cells.append(nbformat.v4.new_code_cell("print('the', 'end')"))
    nbformat.write(notebook, book / f"my-{name}.ipynb")
    with open_notebook(f"my-{name}") as page:
        page.set_viewport_size({"width": 1200, "height": 16_000})  # JupyterLab draws only the cells that are in view
        page.get_by_text("| Idle").wait_for()
        retype(page, line, mistake)
        run_all(page)
        errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Error")
        expect(errors).to_contain_text(message)
        retype(page, mistake, mended)
        run_all(page)
        expect(page.locator(".jp-Cell-outputArea").last).to_contain_text("the end")
        assert errors.count() == 0 and page.locator(".js-plotly-plot").count() >= 2
        page.screenshot(path=book / f"{name}.png")


_DOT = """(plot, index) => {
    const { xaxis, yaxis, x, y } = plot.calcdata[0][0].trace, [across, up] = [xaxis, yaxis].map(
        (name) => plot._fullLayout[name.replace(/^./, "$&axis")]);
    return [across._offset + across.d2p(x[index]), up._offset + up.d2p(y[index])];
}"""


def click_dot(page, view, index):
    plot = view.locator(".js-plotly-plot")
    plot.locator(".scatterlayer .trace").first.wait_for(state="attached")
    (x, y), box = plot.evaluate(_DOT, index), plot.bounding_box()
    page.mouse.move(box["x"] + x, box["y"] + y, steps=3)
    plot.locator(".hovertext").wait_for(state="attached")
    page.mouse.click(box["x"] + x, box["y"] + y)


def enter(view, label, text):
    view.get_by_label(label, exact=True).fill(text)
    view.get_by_label(label, exact=True).press("Enter")


@pytest.mark.slow
def test_the_four_widgets_draw_and_answer_on_a_slow_laptop(lab):
    book, open_notebook = lab
    notebook = nbformat.read(ROOT / "book" / "explore.ipynb", 4)
    code = [cell.source.removesuffix(".figure()") for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in code]  # without the static twins, to fit a window
    del notebook.metadata["jupytext"]
    nbformat.write(notebook, book / "explore.ipynb")
    with open_notebook("explore") as page:
        page.get_by_text("| Idle").wait_for()
        device = page.context.new_cdp_session(page)
        device.send("Emulation.setCPUThrottlingRate", {"rate": 4})
        run_all(page)
        views = page.locator(".jp-OutputArea-output.widget-vbox, .jp-OutputArea-output > .widget-vbox")
        expect(views).to_have_count(4)
        models, numbers, sums, adeles = views.all()
        expect(views.locator(".js-plotly-plot:has(.main-svg .trace, .main-svg .hm)")).to_have_count(4)

        enter(models, "model", GPT2)
        expect(models).to_contain_text(f"{GPT2}: 819 embeddings")
        click_dot(page, models, 199)
        expect(models).to_contain_text("period 5 predict")

        click_dot(page, numbers, 0)
        expect(numbers).to_contain_text("0 is most like")
        expect(numbers.get_by_label("number", exact=True)).to_have_value("0")
        enter(numbers, "number", "999")
        expect(numbers).to_contain_text("999 is most like")
        expect(numbers.locator(".x2tick")).to_have_count(8)

        enter(sums, "sum", "123 + 456")
        expect(sums).to_contain_text("granite-4.0-350m answers '579'")
        drawn = "view => view.querySelector('.js-plotly-plot')?.data?.[1].text.at(-1) === '579'"
        page.wait_for_function(drawn, arg=sums.element_handle())

        enter(adeles, "rational", "1/7")
        expect(adeles).to_contain_text("1 in base 7")
        expect(adeles.locator(".heatmap-label", has_text="0.")).to_have_count(1)

        with page.expect_response(lambda reply: reply.request.method == "PUT" and "explore.ipynb" in reply.url):
            page.locator("[data-command='docmanager:save']").click()  # a widget's text field keeps Ctrl+S to itself
        page.on("dialog", lambda dialog: dialog.accept())
        # When slowed, JupyterLab may call a widget "not found" before it has fetched them all from the kernel.
        device.send("Emulation.setCPUThrottlingRate", {"rate": 1})
        page.reload()
        enter(adeles, "rational", "1/4")
        expect(adeles).to_contain_text("2 in base 2")
        click_dot(page, numbers, 0)
        expect(numbers).to_contain_text("0 is most like")


def test_the_slide_rule_is_a_picture_until_its_cell_has_run_and_then_turns(lab):
    book, open_notebook = lab
    notebook = nbformat.read(ROOT / "book" / "slide_rule.ipynb", 4)
    notebook.cells = notebook.cells[:3]
    notebook.metadata.pop("jupytext")
    nbformat.write(notebook, book / "dials.ipynb")
    with open_notebook("dials") as page:
        page.wait_for_function("document.querySelector('.jp-OutputArea img')?.naturalWidth > 0")
        page.get_by_text("| Idle").wait_for()
        run_all(page)
        page.get_by_role("slider", name="Turn of the first factor").press("ArrowRight")
        expect(page.locator(".numlib-rule")).to_contain_text("turned +18°")
