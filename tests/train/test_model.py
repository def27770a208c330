import sys

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Model, amp, nn, train

POINTS = np.random.default_rng(0).standard_normal((4, 16, 2)).astype(np.float32)
BATCHES = [(x, (x[:, 0] > x[:, 1]).astype(np.int32)) for x in POINTS]


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def classifier(seed=0, **options):
    ad.set_seed(seed)
    net = nn.SequentialCell(nn.Dense(2, 8), nn.BatchNorm1d(8), nn.Dropout(p=0.1), nn.Dense(8, 2))
    optimizer = nn.Adam(net.trainable_params(), nn.CosineDecayLR(0.01, 0.1, 20))
    return Model(net, nn.CrossEntropyLoss(), optimizer, {"accuracy", "loss"}, **options)


def test_training_learns_and_shows_progress(capsys):
    model = classifier()
    before = model.eval(BATCHES)
    model.train(10, BATCHES, train.LossMonitor(3))
    after = model.eval(iter(BATCHES))
    assert after["accuracy"] > 0.9
    assert after["loss"] < before["loss"] / 3
    assert model.predict(np.float32([[2, -2], [-2, 2]])).argmax(1).tolist() == [1, 0]
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1].startswith("epoch: 2 step: 2, loss is ")
    assert "epoch 10/10: 100%" in printed.err


def test_without_tqdm_each_epoch_gets_a_line(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    classifier().train(1, iter(BATCHES))
    assert capsys.readouterr().err.startswith("epoch 1/1: 4 steps, loss=")


def test_a_callback_can_evaluate_and_stop():
    model, seen = classifier(), []

    class Watcher(train.Callback):
        def on_train_step_end(self, run_context):
            state = run_context.original_args()
            model.eval(BATCHES[:1])
            seen.append((state.cur_epoch_num, state.network[1].training))
            if state.cur_step_num == 5:
                run_context.request_stop()

    model.train(9, BATCHES, [Watcher()], progress=False)
    assert seen == [(1, True)] * 4 + [(2, True)]


@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_resuming_gives_the_weights_of_training_straight_through(tmp_path, suffix):
    def fresh(seed):
        manager = amp.DynamicLossScaleManager(2**18, scale_window=3)
        return classifier(seed, amp_level="O2", loss_scale_manager=manager)

    path, model = tmp_path / f"state.{suffix}", fresh(0)
    model.train(2, BATCHES, progress=False)
    ad.save_checkpoint(model.train_network, path, append_dict={"rng": ad.get_rng_state()})

    resumed = fresh(1)
    ad.set_rng_state(ad.load_checkpoint(path, resumed.train_network)["rng"])
    resumed.train(4, BATCHES, initial_epoch=2, progress=False)

    straight = fresh(0)
    straight.train(4, BATCHES, progress=False)
    state = resumed.train_network.parameters_dict()
    assert 8 < state["global_step"].item() < 16  # some steps overflowed
    for name, parameter in straight.train_network.parameters_dict().items():
        np.testing.assert_array_equal(state[name], parameter, err_msg=name)


def test_metrics():
    scores, labels = np.float32([[3, 2, 1], [1, 3, 2], [3, 2, 1], [1, 2, 3]]), np.arange(4) % 3
    cases = [
        (nn.Accuracy(), labels, 0.5),
        (nn.Accuracy(), np.eye(3)[labels], 0.5),
        (nn.TopKCategoricalAccuracy(2), [1, 2, 2, 2], 0.75),
        (nn.MAE(), scores + 2, 6),
        (nn.MSE(), scores + 2, 12),
    ]
    for metric, targets, expected in cases:
        metric.update(ad.Tensor(scores), targets)
        assert metric.eval() == expected


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: classifier().train(2, iter(BATCHES)), "an iterator lasts one epoch"),
        (lambda: classifier().train(1, [], progress=False), "no batches"),
        (lambda: classifier().eval([]), "no samples"),
        (lambda: Model(nn.ReLU(), nn.MSELoss()).train(1, BATCHES), "needs an `optimizer`"),
        (lambda: Model(nn.ReLU(), nn.MSELoss()).eval(BATCHES), "`metrics`"),
        (lambda: Model(nn.ReLU(), nn.MSELoss(), metrics={"f9"}), "not 'f9'"),
        (lambda: Model(nn.ReLU(), boost_level="O1"), "boost_level"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        attempt()


def test_the_older_names_of_callbacks_are_called():
    seen = []

    class Watcher(train.Callback):
        def epoch_end(self, run_context):
            seen.append(run_context.original_args().cur_step_num)

    classifier().train(2, BATCHES, Watcher(), progress=False)
    assert seen == [4, 8]


def test_accuracy_refuses_a_single_score():
    with pytest.raises(ValueError, match="at least 2 classes"):
        nn.Accuracy().update(np.float32([[0.2], [0.9]]), np.float32([[1], [0]]))
