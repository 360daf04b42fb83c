import numpy as np
import pytest

from lpdip import nn
from lpdip.nn import load_weights, save_weights


def network(seed, device="cpu", width=4):
    return nn.Network(nn.Conv(1, width), nn.Head(nn.Conv(width, 2)), rng=seed, device=device)


def test_a_network_survives_a_file(tmp_path, device):
    first, second = network(0, device), network(1, device)
    save_weights(tmp_path / "mine", first.get_weights(), {"note": "é"})
    arrays, description = load_weights(tmp_path / "mine")
    second.set_weights(arrays)
    assert description == {"note": "é"}
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
    np.testing.assert_array_equal(*(n.kernels.to_host(n.parameters) for n in (first, second)))


def test_a_network_can_start_from_given_weights():
    first = nn.UNet(1, 1, 4, 2, 1, rng=0, device="cpu")
    second = nn.UNet(1, 1, 4, 2, 1, device="cpu", weights=first.get_weights())
    np.testing.assert_array_equal(second.parameters, first.parameters)


def test_weights_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"lack 'body\.weights' of shape \(3, 3, 1, 4\)"):
        network(0).set_weights(network(0, width=5).get_weights())


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    save_weights(tmp_path / "w.npz", {"a": np.ones(2)}, {})
    with pytest.raises(ValueError, match="inhomogeneous"):
        save_weights(tmp_path / "w.npz", {"a": [[1], [2, 3]]}, {})
    assert load_weights(tmp_path / "w.npz")[0]["a"].tolist() == [1, 1]
    assert len(list(tmp_path.iterdir())) == 1


HEADER = np.array('{"format": 1}')


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"a": np.ones(2)}, "not an lpdip weights file"),
        ({"description": np.array("[]")}, "not an lpdip weights file"),
        ({"description": HEADER, "a": np.array([{}])}, "not an lpdip weights file"),
        ({"description": HEADER, "a": np.array([np.nan])}, "'a' is not all finite"),
        ({"description": np.array('{"format": 2}')}, "newer lpdip"),
    ],
)
def test_other_archives_are_refused(tmp_path, members, cause):
    np.savez(tmp_path / "w.npz", **members)
    with pytest.raises(ValueError, match=cause):
        load_weights(tmp_path / "w.npz")


def test_missing_and_cut_files_are_refused(tmp_path):
    path = tmp_path / "w.npz"
    with pytest.raises(ValueError, match="No such file"):
        load_weights(path)
    save_weights(path, {"a": np.ones(100)}, {})
    for length in (500, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(ValueError, match="damaged"):
            load_weights(path)
