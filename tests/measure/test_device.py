import pytest

from moemem.errors import UnsupportedError
from moemem.measure.device import room_for
from moemem.units import GIB

torch = pytest.importorskip("torch")


@pytest.fixture
def two_gib_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2 * GIB, 80 * GIB))


def test_too_little_free_memory_stops_the_work_before_it_starts(two_gib_free):
    message = r"Holding layers takes about 3\.00 GiB, and 2\.00 GiB of the GPU was free\. Free it"
    with pytest.raises(UnsupportedError, match=message), room_for(3 * GIB, "layers", "Free it."):
        pytest.fail("the work started")


def test_running_out_of_memory_is_explained(two_gib_free):
    with (
        pytest.raises(UnsupportedError, match="ran out of memory for layers"),
        room_for(GIB, "layers", "Free it."),
    ):
        raise torch.OutOfMemoryError


@pytest.mark.gpu
def test_the_total_shows_memory_that_no_tensor_of_the_layer_accounts_for():
    from moemem.measure.experts import measure_layers

    class Leaky:
        index, placeholders, quantizes_online = 0, {}, False

        def allocate(self, device):
            self.kept = torch.empty(777, dtype=torch.uint8, device=device)
            return {"w13_weight": torch.empty(2000, dtype=torch.uint8, device=device)[:1000]}

    measured = measure_layers([Leaky()], torch.device("cuda"))
    w13 = measured.layers[0]["w13_weight"]
    assert (w13.shape, w13.requested_bytes, w13.allocated_bytes) == ((1000,), 2000, 2048)
    assert measured.total.requested == 2777
