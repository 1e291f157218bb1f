"""`make lab`: a real JupyterLab, in which saving a notebook updates its script."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

from support import ROOT


def test_jupyterlab_draws_a_chapter_and_keeps_its_pair_in_step(browser, tmp_path):
    book, token = tmp_path / "book", secrets.token_hex()
    book.mkdir()
    for suffix in ("py", "ipynb"):
        shutil.copy(ROOT / "book" / f"fourier.{suffix}", book)
    original = (book / "fourier.py").read_text()
    flags = f"--no-browser --allow-root --ip=127.0.0.1 --IdentityProvider.token={token} --LabApp.news_url=None"
    flags += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --LabApp.extension_manager=readonly"
    folders = {f"JUPYTER{name}_DIR": str(tmp_path) for name in ("_RUNTIME", "_CONFIG", "_DATA", "LAB_WORKSPACES")}
    command = [sys.executable, "-m", "jupyterlab", str(book), *flags.split()]
    with subprocess.Popen(command, env=os.environ | folders, stderr=subprocess.DEVNULL) as server:
        try:
            while not list(tmp_path.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            url = f"http://127.0.0.1:{json.loads(next(tmp_path.glob('jpserver-*.json')).read_text())['port']}"
            with browser.new_context(viewport={"width": 1200, "height": 3000}) as context:
                page = context.new_page()
                page.set_default_timeout(120_000)
                page.goto(f"{url}/lab/tree/fourier.ipynb?token={token}")
                page.locator(".js-plotly-plot .main-svg").first.wait_for()
                page.locator(".jp-CodeCell .cm-line", has_text="seed = 0").first.click()
                page.keyboard.press("End")
                page.keyboard.type("7")
                with page.expect_response(
                    lambda response: response.request.method == "PUT" and "fourier" in response.url
                ):
                    page.keyboard.press("ControlOrMeta+s")
        finally:
            server.terminate()
    assert (book / "fourier.py").read_text() == original.replace("seed = 0\n", "seed = 07\n")
