import logging
import sys

import pytest

from moemem.measure.foreign import CannotMeasure, foreign_code

pytest.importorskip("torch")


def test_foreign_code_prints_to_a_real_file_that_is_not_our_output(capsys):
    with foreign_code("it failed"):
        print("chatter")
        descriptor = sys.stdout.fileno()
    assert (capsys.readouterr().out, descriptor) == ("", 2)


def test_its_exception_becomes_one_line_and_logging_comes_back(caplog):
    with pytest.raises(CannotMeasure) as caught, foreign_code("it failed"):
        logging.warning("inside")
        raise ValueError("two\nlines")
    logging.warning("outside")
    assert str(caught.value) == "it failed (ValueError: two lines)"
    assert caplog.messages == ["outside"]
