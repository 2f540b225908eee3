"""Build HTML as a tree, so that a string can only ever become text."""

from xml.etree.ElementTree import Element

from moemem.report.text import printable


def tag(name: str, *children: Element | str, **attributes: str) -> Element:
    """`name` may carry classes, as in "p.note". An attribute's underscores become hyphens."""
    name, *classes = name.split(".")
    element = Element(name, {key.replace("_", "-"): printable(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element
