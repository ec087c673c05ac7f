"""Device profiles and page actions for the report's browser tests."""

LAPTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
NARROW_PHONE = PHONE | {"viewport": {"width": 320, "height": 640}}


def wait_for_frame(page):
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def type_text(page, selector, text):
    """Replace the content of the input `selector` by typing `text` key by key."""
    page.click(selector, click_count=3)
    page.keyboard.type(text)


def move_fingers(page, steps):
    """Touch the screen, move through `steps` and release. Each step has the pixel of every finger."""
    session = page.context.new_cdp_session(page)
    for event_type, pixels in [
        ("touchStart", steps[0]),
        *(("touchMove", step) for step in steps[1:]),
        ("touchEnd", []),
    ]:
        points = [{"x": x, "y": y, "id": finger_index} for finger_index, (x, y) in enumerate(pixels)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})


def get_column_values(page, table, column_number):
    return page.locator(f"{table} tbody tr:visible > :nth-child({column_number})").all_inner_texts()


def is_in_viewport(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def search_codes(page, query):
    """Type `query` into the search box and return the labels of the listed codes."""
    type_text(page, "#search", query)
    return page.locator("#code-matches b").all_inner_texts()


def wait_for_selection(page, prefix):
    """Wait until the panel's heading starts with `prefix`, and the map has been redrawn."""
    condition = "(prefix) => document.querySelector('#selection h3').textContent.startsWith(prefix)"
    page.wait_for_function(condition, arg=prefix)
    wait_for_frame(page)
