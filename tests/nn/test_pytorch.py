"""PyTorch's weights, against its documented formulas, and against PyTorch if it is installed."""

import numpy as np
import pytest
from scipy.signal import correlate

from lpdip import nn

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(2, 6, 8, 3)).astype(np.float32)
SHAPES = {
    "2.weight": (4, 3, 3, 3),
    "2.bias": (4,),
    "9.weight": (4,),
    "9.bias": (4,),
    "9.running_mean": (4,),
    "9.running_var": (4,),
    "9.num_batches_tracked": (),
    "10.weight": (4, 4, 2, 2),  # transposed, and square, so that no shape tells it
    "10.bias": (4,),
}
STATE = {key: RNG.uniform(0.1, 1, shape) for key, shape in SHAPES.items()}


def network(bias=True, momentum=0.1):
    layers = [nn.Conv(3, 4), *[nn.Bias(4)] * bias, nn.BatchNorm(4, momentum=momentum)]
    return nn.Network(nn.Sequential(*layers), nn.Head(nn.Conv(4, 4, 2, "transposed")), device="cpu")


def expected(image, state=STATE, eps=1e-5):
    first, bias, gain, shift, mean, variance, _, last, last_bias = state.values()
    x = np.pad(image.transpose(2, 0, 1), [(0, 0), (1, 1), (1, 1)])
    x = np.stack([correlate(x, weights, "valid")[0] for weights in first], axis=2) + bias
    x = (x - mean) / np.sqrt(variance + eps) * gain + shift
    out = [sum(np.kron(x[..., i], last[i, o]) for i in range(4)) for o in range(4)]
    return np.stack(out, axis=2) + last_bias


@pytest.mark.parametrize("state", [STATE, dict(sorted(STATE.items()))], ids=["as made", "sorted"])
def test_a_state_gives_pytorchs_result(state):
    nn.load_torch(ours := network(), state)
    np.testing.assert_allclose(
        ours.forward(IMAGE, training=False)[1], expected(IMAGE[1]), atol=1e-4
    )


def test_named_modules_that_were_sorted_need_their_order():
    names = {"2": "stem", "9": "norm", "10": "last"}
    state = {f"{names[k.split('.')[0]]}.{k.split('.')[1]}": v for k, v in STATE.items()}
    state = dict(sorted(state.items()))
    with pytest.raises(ValueError, match="sorted by name"):
        nn.load_torch(network(), state)
    nn.load_torch(ours := network(), state, modules=list(names.values()))
    np.testing.assert_allclose(
        ours.forward(IMAGE, training=False)[0], expected(IMAGE[0]), atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "state", "modules", "message"),
    [
        ({"bias": False}, STATE, None, "'2.bias' .* needs a Bias"),
        ({"momentum": None}, STATE, None, "'9.running_mean' .* a momentum"),
        ({}, STATE, ["2", "9"], "nothing left for the network's 'head.conv.weights'"),
        ({}, STATE, ["2", "8"], "no module '8'"),
        ({}, {**STATE, "11.weight": np.ones(4)}, None, "no place left for '11.weight'"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(options, state, modules, message):
    ours = network(**options)
    before = ours.get_weights()
    with pytest.raises(ValueError, match=message):
        nn.load_torch(ours, state, modules=modules)
    np.testing.assert_equal(ours.get_weights(), before)


def test_a_file_is_not_unpickled():
    with pytest.raises(TypeError, match="pickles"):
        nn.load_torch(network(), "model.pth")


@pytest.mark.parametrize("size", [2, 3, 4])
def test_pytorch_itself_agrees_in_training_and_evaluation(size):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3, 2, 1, padding_mode="reflect"),
        torch.nn.BatchNorm2d(4),
        torch.nn.ReLU(),
        torch.nn.ConvTranspose2d(4, 4, size, 2, (size - 1) // 2, size % 2),
    )
    layers = nn.Conv(3, 4, 3, "down", "reflect"), nn.Bias(4), nn.BatchNorm(4, momentum=0.1)
    head = nn.Head(nn.Conv(4, 4, size, "transposed"))
    ours = nn.Network(nn.Sequential(*layers, nn.LeakyReLU(0)), head, device="cpu")
    nn.load_torch(ours, model.state_dict())
    for frozen in (False, False, True):
        x = torch.tensor(IMAGE, requires_grad=True)
        result = model.train(not frozen)(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        (result.square().sum() / 2).backward()
        found = ours.forward(IMAGE, frozen=frozen)
        np.testing.assert_allclose(found, result.detach(), atol=1e-5)
        np.testing.assert_allclose(ours.backward(found, to_input=True), x.grad, atol=1e-5)


def deep_network():
    blocks = [(nn.Conv(4, 4), nn.BatchNorm(4, momentum=0.1)) for _ in range(12)]
    return nn.Network(nn.Sequential(*sum(blocks, ())), nn.Head(nn.Conv(4, 4), False), device="cpu")


def deep_state(name="{}".format):
    rng, state = np.random.default_rng(1), {}
    for block in range(13):
        state[f"{name(block)}.0.weight"] = rng.normal(size=(4, 4, 3, 3)).astype("f2")
        if block < 12:
            for role in ("weight", "bias", "running_mean", "running_var"):
                state[f"{name(block)}.1.{role}"] = rng.uniform(0.1, 1, 4).astype("f4")
            state[f"{name(block)}.1.num_batches_tracked"] = np.array(100)
    return state


def as_safetensors(state):
    """Its files hold the widest types first, and each type's arrays by name."""
    return dict(sorted(state.items(), key=lambda item: (-item[1].itemsize, item[0])))


def shuffled(state):
    return {key: state[key] for key in np.random.default_rng(0).permutation(list(state)).tolist()}


@pytest.mark.parametrize("stored", [as_safetensors, shuffled])
def test_a_state_that_has_lost_its_order_loads_rightly_or_is_refused(stored):
    nn.load_torch(right := deep_network(), deep_state())
    nn.load_torch(ours := deep_network(), stored(deep_state()))
    np.testing.assert_equal(ours.get_weights(), right.get_weights())

    named = deep_state(lambda block: f"{'head' if block == 0 else 'body'}.{block}")
    nn.load_torch(ours := deep_network(), named)
    np.testing.assert_equal(ours.get_weights(), right.get_weights())
    with pytest.raises(ValueError, match="order is unknown"):
        nn.load_torch(ours, stored(named))


@pytest.mark.parametrize("eps", [1e-3, 1e-8, {"9": 1e-4}])
def test_eps_is_required_where_it_matters_and_then_is_exact(eps):
    small = STATE | {"9.running_var": np.full(4, 1e-6)}
    with pytest.raises(ValueError, match="depends on the layer's eps"):
        nn.load_torch(network(), small)
    nn.load_torch(ours := network(), small, eps=eps)
    right = expected(IMAGE[0], small, eps["9"] if isinstance(eps, dict) else eps)
    found = ours.forward(IMAGE, training=False)[0]
    np.testing.assert_allclose(found, right, atol=1e-5 * np.abs(right).max())


def test_another_eps_is_refused_without_running_statistics():
    state = {key: value for key, value in STATE.items() if "running" not in key}
    with pytest.raises(ValueError, match="must be 1e-5"):
        nn.load_torch(network(momentum=None), state, eps=1e-3)
