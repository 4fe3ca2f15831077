"""The HTML report, driven in headless Chromium. Every test also fails on a console error or a request."""

import re
import shutil

import pytest
from foreign_files import torch_trace, write
from harness import MILLISECOND, TEN_KERNELS, TIMEOUT, need, python
from interpreters import place
from playwright.sync_api import expect, sync_playwright
from sysroot import Sysroot
from test_counter_views import GENERATOR
from test_jetson import ORIN, program
from test_report import HOSTILE
from toolchain import ROOT
from torch_memory_files import training_with_memory

expect.set_options(timeout=20_000)

# All steps queue behind the first kernel, so that they are steady however busy this machine is.
TRAINING = """
model = nn.Sequential(nn.Linear("small_gemm", 1 * MS), nn.Linear("large_gemm", 8 * MS))
gpu.launch("hold", 300 * MS)
for step in range(10):
    gpu.range_push("forward")
    model()  # the line
    gpu.range_pop()
    gpu.launch("update", 2 * MS)
"""


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(kerntap, browser):
    """Exports a trace and opens the page."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, color_scheme="light")
    context.set_default_timeout(TIMEOUT * 1000)
    path, complaints = kerntap.folder / "report.html", []
    context.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

    def open_page(*arguments):
        kerntap.run("export", *arguments, "--to", "html", "-o", path, "-f")
        page = context.new_page()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready-ms]")
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture
def training(kerntap, write_program):
    return kerntap.record(write_program(TRAINING))


def window(page):
    """The timeline's start and width."""
    start, end = (float(page.get_attribute("#timeline canvas", f"data-{key}")) for key in ("from", "to"))
    return start, end - start


def fact(page, name):
    return page.locator(f"#timeline dt:text-is('{name}') + dd")


def chosen(page):
    return page.locator("#timeline h3")


def find(page, text):
    page.get_by_label("Find on the timeline").fill(text)
    page.keyboard.press("Enter")


def first_column(page):
    return page.locator("#tables tbody td:first-child")


def test_a_click_on_a_kernel_leads_to_its_launch_layer_and_line(show, training, kerntap):
    page = show(training.path)
    canvas = page.locator("#timeline canvas")
    box, (_, width) = canvas.bounding_box(), window(page)
    assert width == pytest.approx(11 * MILLISECOND, rel=0.15)
    # The stream is the last row, and the large kernel covers the middle of the step.
    canvas.click(position={"x": box["width"] / 2, "y": box["height"] - 14})
    expect(chosen(page)).to_have_text("large_gemm")
    expect(fact(page, "Duration")).to_have_text("8.00 ms")

    fact(page, "Layer").get_by_role("button").click()
    expect(page.locator("#tables .opened td").first).to_have_text("1")
    line = next(n for n, text in enumerate((kerntap.folder / "train.py").open(), 1) if "# the line" in text)
    fact(page, "Line").get_by_role("button", name=f"train.py:{line}").click()
    expect(page.locator("#tables .opened td").nth(1)).to_have_text(str(line))

    start = fact(page, "Start").inner_text()
    (launch,) = [row for row in training.rows("launches") if abs(row["start_ns"] - float(start[:-2]) * 1e9) < 1000]
    fact(page, "Launch").get_by_role("button").click()
    expect(chosen(page)).to_contain_text("LaunchKernel")
    expect(fact(page, "Correlation")).to_have_text(str(launch["correlation"]))
    expect(fact(page, "Launched")).to_have_text("large_gemm")


def test_the_timeline_zooms_and_pans_by_pointer_and_by_keyboard(show, training):
    page = show(training.path)
    _, step = window(page)
    page.get_by_label("Zoom in").click()
    assert window(page)[1] == pytest.approx(step / 2)
    page.locator("#timeline canvas").hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.keyboard.up("Control")
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    start, width = window(page)
    assert width < step / 4
    page.mouse.down()
    page.mouse.move(300, 400)
    page.mouse.up()
    assert window(page)[0] > start

    page.keyboard.press("0")
    assert window(page)[1] > 400 * MILLISECOND
    for key, name in [("ArrowRight", "hold"), ("ArrowRight", "small_gemm"), ("l", "Launch"), ("ArrowUp", "forward")]:
        page.keyboard.press(key)
        expect(chosen(page)).to_contain_text(name)
    find(page, "update")
    page.locator("#timeline canvas").press("f")
    assert window(page)[1] == pytest.approx(6 * MILLISECOND)

    page.locator("#steps canvas").press("End")
    page.keyboard.press("Enter")
    last = training.rows("steps")[-1]
    assert window(page)[0] == pytest.approx(last["start_ns"], abs=MILLISECOND)


def test_tables_sort_and_search_and_every_view_has_one(show, training, kerntap):
    page = show(training.path)
    expect(first_column(page)).to_have_text(["hold", "large_gemm", "update", "small_gemm"])
    page.locator("#tables").get_by_role("button", name="Kernel", exact=True).click()
    expect(first_column(page)).to_have_text(["hold", "large_gemm", "small_gemm", "update"])
    total = page.locator("#tables").get_by_role("button", name="Total")
    total.press("Enter")
    total.press("Enter")
    expect(first_column(page)).to_have_text(["small_gemm", "update", "large_gemm", "hold"])
    page.get_by_label("Search kernels").fill("GEMM")
    expect(first_column(page)).to_have_text(["small_gemm", "large_gemm"])
    page.get_by_label("Search kernels").clear()

    views = re.findall(
        r"^ +- (\w+):", kerntap.run("report", "--help").stdout.split("--view")[1].split("--format")[0], re.M
    )
    assert "kernels" in views
    page.get_by_role("tab", name="Kernels").focus()
    for view in views[1:]:
        page.keyboard.press("Enter")
        rows = len(training.rows(view))
        expect(page.get_by_role("tabpanel", name=view).get_by_role("status")).to_contain_text(
            f"of {rows} row" if rows else "No rows"
        )
        page.keyboard.press("ArrowRight")


def test_the_step_comes_first_and_the_flame_graph_adds_up(show, training):
    page = show(training.path)
    expect(page.locator("main > section").first.locator("#breakdown dd").first).to_have_text("11.0 ms")
    expect(page.locator(".health")).to_contain_text("31 kernelsnone lost")
    expect(page.locator("#roofline code")).to_contain_text("kerntap --shapes")
    frames = page.locator(".frame")
    expect(frames.first).to_have_text("All GPU time11.0 ms")
    frames.first.press("ArrowDown")
    expect(page.locator(":focus")).to_have_text("Sequential9.00 ms")
    page.keyboard.press("Enter")
    expect(frames.filter(has_text="update")).to_have_count(0)
    page.get_by_role("button", name="Lines").click()
    expect(frames.nth(1)).to_have_text("train.py11.0 ms")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.get_by_role("button", name="Dark theme").click()
    assert background() != light
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_steps_narrow_the_timeline(show, training):
    page = show(training.path, "--steps", "4:6")
    expect(page.locator(".health")).to_contain_text("6 kernels")
    seen = set()
    for _ in range(4):
        find(page, "large_gemm")
        seen.add(fact(page, "Start").inner_text())
    assert len(seen) == 2


def test_advice_names_its_line(kerntap, show, write_program):
    source = "for _ in range(12):\n    gpu.launch('a', MS); gpu.launch('b', MS); gpu.sync(); time.sleep(0.02)"
    trace = kerntap.record(write_program(source))
    advice = trace.rows("advice")[0]
    item = show(trace.path).locator("#advice li").first
    expect(item).to_contain_text(advice["action"])
    expect(item).to_contain_text(f"train.py:{advice['line']}")


def test_hostile_names_are_shown_and_inert(kerntap, show):
    names = [*HOSTILE.values(), b"<img src=x onerror=alert(1)><!--", "\u202egnp".encode()]
    source = "for name in sys.argv[1:]: gpu.range_push(name); gpu.launch(name); gpu.range_pop()\ngpu.sync()"
    trace = kerntap.record([*python(source), *names], output="<b>.ktap")
    page = show(trace.path)
    assert "alert(1)" not in (kerntap.folder / "report.html").read_bytes().decode()
    shown = first_column(page).evaluate_all("cells => cells.map(cell => cell.title)")
    assert len(shown) == len(names)
    assert {HOSTILE["script"].decode(), HOSTILE["quotes"].decode(), r"caf\xe9 \xff\xfe", r"\u{202e}gnp"} <= set(shown)
    assert not re.search("[\x00-\x1f\x7f-\x9f]", "".join(shown))
    for tab in page.get_by_role("tab").all():
        tab.click()
    find(page, "onerror")
    expect(chosen(page)).to_contain_text("<img src=x")
    page.locator(".frame").last.hover()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_sampled_trace_marks_its_estimates(kerntap, show, write_program):
    trace = kerntap.record(
        write_program(TRAINING.replace("(10)", "(300)").replace("* MS", "* 1000")), "--mode", "sample"
    )
    page = show(trace.path)
    expect(page.locator(".health")).to_contain_text("estimated from samples")
    expect(page.locator("#breakdown dd").first).to_contain_text("~")
    expect(page.locator(".frame").first).to_contain_text("~")
    expect(page.locator("#tables tbody td").nth(2)).to_contain_text("~")
    expect(page.locator("#timeline code")).to_contain_text("kerntap --mode trace")


def test_a_cut_trace_without_steps_or_python_says_what_it_lacks(kerntap, show):
    trace = kerntap.record(python("gpu.launch('only'); gpu.sync()"), "--no-python")
    trace.path.write_bytes(trace.path.read_bytes() + b"damage" * 10)
    page = show(trace.path)
    expect(page.locator("#overview .note")).to_have_count(len(kerntap.trace(trace.path).notes))
    expect(page.locator("#breakdown")).to_contain_text("No steps were found")
    expect(page.locator("#flame")).to_contain_text("no lines or modules")
    find(page, "only")
    expect(fact(page, "Line")).to_have_text("unknown")
    expect(page.locator("#ranks")).to_be_hidden()
    expect(show(trace.path, "--kernels", "absent").locator("#overview")).to_contain_text("matches the filters")


def test_several_ranks_get_a_section(kerntap, show, write_program):
    traces = [kerntap.record(write_program(TRAINING), output=f"{n}.ktap", env={"RANK": n}).path for n in (0, 1)]
    page = show(*traces)
    expect(page.locator("#ranks tbody td:first-child")).to_have_text(["0", "1"])
    expect(page.locator("#steps option")).to_contain_text(["rank 0", "rank 1"])


def test_counters_become_stall_bars_and_levels(kerntap, show, write_program):
    page = show(kerntap.record(write_program(GENERATOR), "--stalls").path)
    expect(page.locator(".stalls li", has_text="deconv2")).to_contain_text(re.compile(r"barrier ~(69|70|71)%"))
    page = show(kerntap.record(write_program(GENERATOR), "--utilization", "-f").path)
    find(page, "barrier_copy")
    page.locator("#timeline canvas").press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(chosen(page)).to_have_text("GPU 0 · DRAM: 85%")


def test_a_dla_core_has_a_track(kerntap, show):
    power = Sysroot(kerntap).dla(f"{ORIN}/15880000.nvdla0", milliseconds=0)
    source = """
        gpu.launch("first"); gpu.sync()
        change(power, "runtime_active_time", 0)
        change(power, "runtime_active_time", 5)
        gpu.launch("last"); gpu.sync()
    """
    page = show(kerntap.record(program(power, source)).path)
    find(page, "last")
    page.locator("#timeline canvas").press("ArrowDown")
    expect(chosen(page)).to_contain_text("DLA core 0")


def test_the_roofline_has_a_point_for_each_op(kerntap, show):
    path = ROOT / "tests/traces/format-1.ktap"
    ops = [row for row in kerntap.trace(path).rows("ops") if row["flops_per_s"] and row["bytes_per_s"]]
    page = show(path)
    assert ops
    expect(page.locator("#roofline circle")).to_have_count(len(ops))
    expect(page.locator("#roofline .note")).to_contain_text("peaks are not known")
    page.locator("#roofline circle").first.press("Enter")
    expect(page.locator("#tables .opened td").first).to_have_text(ops[0]["op"])


def test_a_recording_from_an_h100_has_its_roofs_and_a_backward_pass(show):
    page = show(ROOT / "tests/traces/resnet50.ktap")
    expect(page.locator("#roofline svg")).to_contain_text("memory, 3.35 TB/s")
    expect(page.locator("#roofline svg")).to_contain_text("bfloat16 tensor cores, 1.07 PFLOP/s")
    times = []
    for name in "Both", "Forward", "Backward":
        page.locator("#flame").get_by_role("button", name=name, exact=True).click()
        times.append(float(page.locator(".frame small").first.inner_text().removesuffix(" ms")))
    assert times[0] == pytest.approx(times[1] + times[2], abs=0.15)
    assert 0 < times[1] < times[2]


def test_the_page_may_load_nothing(kerntap):
    kerntap.run("export", kerntap.record(TEN_KERNELS).path, "--to", "html", "-o", "report.html")
    (policy,) = re.findall('Content-Security-Policy" content="([^"]*)', (kerntap.folder / "report.html").read_text())
    assert policy.startswith("default-src 'none';")
    assert not re.search(r"unsafe|\*|https?:", policy)


def test_a_blank_of_the_gpu_says_what_the_host_was_doing(show, kerntap, write_program):
    command = write_program("""
        class Slow(nn.Module):
            def forward(self):
                time.sleep(0.05)  # the delay
                gpu.launch("gemm")

        model = nn.Sequential(nn.Linear("embed"), Slow())
        for _ in range(8):
            model()
    """)
    _, line = place(command[-1], "the delay")
    page = show(kerntap.record(command).path)
    expect(page.locator("#host tbody tr").first).to_contain_text(f"train.py:{line}")
    canvas = page.locator("#timeline canvas")
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] / 2, "y": box["height"] - 14})
    expect(chosen(page)).to_have_text("The GPU waits for the host")
    expect(fact(page, "Cause")).to_have_text("python")
    expect(fact(page, "Line")).to_have_text(f"train.py:{line} in forward")
    fact(page, "Layer").get_by_role("button", name="1").click()
    expect(page.locator("#tables .opened td").nth(2)).to_have_text(str(line))


def memory_pixels(page, name):
    """The columns of the timeline's canvas that have a colour of the style sheet."""
    script = """async (canvas, name) => {
        await new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)));
        const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(name).slice(1), 16);
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data, width } = copy.getImageData(0, 60, canvas.width, 86);
        const columns = new Set();
        for (let at = 0; at < data.length; at += 4)
            if (((data[at] << 16) | (data[at + 1] << 8) | data[at + 2]) === wanted) columns.add((at / 4) % width);
        return [...columns].sort((a, b) => a - b);
    }"""
    return page.locator("#timeline canvas").evaluate(script, name)


def test_memory_is_drawn_on_the_timelines_axis_with_its_peak_and_failures(show, kerntap):
    write(kerntap, training_with_memory(fails=True))
    page = show("trace.json")
    canvas = page.locator("#timeline canvas")
    for name in ["Gradients", "Optimizer state", "Activations", "Cached by PyTorch", "Out of memory"]:
        expect(page.locator("#timeline .legend").last).to_contain_text(name)
    canvas.press("0")
    (start, width), pixels = window(page), canvas.bounding_box()["width"] - 160

    def x(microseconds):
        """The file's first event is at 2,000 µs."""
        return 160 + ((microseconds - 2000) * 1000 - start) / width * pixels

    assert memory_pixels(page, "--failure")[0] == pytest.approx(x(5530), abs=2)
    activations = memory_pixels(page, "--memory-activations")
    assert (activations[0], activations[-1]) == pytest.approx((x(2472), x(5655)), abs=2)
    for microseconds, text in [
        (3560, "Activations 40.0 MB"),
        (5612, "The peak of tensors: 169 MB"),
        (5530, "a request for 900 MB failed in Net, net.py:20"),
    ]:
        canvas.hover(position={"x": x(microseconds), "y": 100})
        expect(page.locator("#tip")).to_contain_text(text)

    canvas.press("w")
    canvas.press("d")
    canvas.press("d")
    start, width = window(page)
    assert memory_pixels(page, "--failure")[0] == pytest.approx(x(5530), abs=2)


def test_the_peak_has_a_flame_graph_by_category(show, kerntap):
    write(kerntap, training_with_memory())
    section = show("trace.json").locator("#memory")
    expect(section.locator(".frame.category")).to_have_text(
        ["(before profiling)100 MB", "Activations45.0 MB", "Optimizer state16.0 MB", "Gradients8.00 MB"]
    )
    section.locator(".frame.category", has_text="Activations").click()
    expect(section.locator(".frame.layer")).to_have_text(["Net45.0 MB", "Linear_045.0 MB"])
    section.get_by_role("button", name="Lines", exact=True).click()
    expect(section.locator(".frame.file").first).to_have_text("net.py45.0 MB")


def test_a_trace_without_memory_records_shows_no_memory(show, kerntap):
    write(kerntap, torch_trace())
    page = show("trace.json")
    expect(page.locator("#memory")).to_be_hidden()
    expect(page.locator("nav [href='#memory']")).to_be_hidden()
    expect(page.locator("#timeline .legend")).to_have_count(1)


def test_a_fault_leads_the_page(kerntap, show, write_program):
    kerntap.record(write_program("gpu.launch('kernel'); gpu.sync(); gpu.launch('illegal_address')"), status=1)
    page = show("out.ktap")
    expect(page.locator(".ending")).to_contain_text("The culprit is illegal_address")
    expect(page.locator(".health")).to_contain_text("1 kernel without times")
    page.get_by_role("tab", name="Unfinished").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("culprit")
