import errno
import os
import re

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Model, nn, train
from ad_compiler.dataset import NumpySlicesDataset
from ad_compiler.train import CheckpointConfig, EarlyStopping, ModelCheckpoint

X = np.random.default_rng(0).standard_normal((12, 1)).astype(np.float32)
DATA = NumpySlicesDataset((X, 2 * X)).batch(4)
# Training takes the weight from 0 to 2, so the loss on this first falls and then rises.
HELD_OUT = [(X, 1.2 * X)]


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.fixture
def model():
    ad.set_seed(0)
    net = nn.Dense(1, 1, 0, has_bias=False)
    return Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1), {"mae"})


class Recorder(train.Callback):
    def __init__(self):
        self.steps, self.results, self.weights = [], [], []
        self.end = 0.0  # an attribute may have the name of a moment

    def step_end(self, run_context):
        self.steps.append(run_context.original_args()["cur_step_num"])

    def on_train_epoch_end(self, run_context):
        state = run_context.original_args()
        self.results.append(state.get("eval_results"))
        self.weights.append(state.network.weight.item())


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_fit_evaluates_when_it_is_due(model, capsys):
    seen = Recorder()
    monitors = [train.LossMonitor(0), train.TimeMonitor(data_time=True)]
    model.fit(2, DATA, HELD_OUT, 2, [seen, *monitors], progress=False)
    assert seen.steps == [1, 2, 3, 4, 5, 6]
    errors = (seen.weights[1] - 1.2) * X
    expected = {"mae": np.abs(errors).mean(), "eval_loss": (errors**2).mean()}
    assert seen.results == [{}, pytest.approx(expected, rel=1e-4)]
    timing = r"Train epoch time: [\d.]+ ms, per step time: [\d.]+ ms \(data time: [\d.]+ ms\)\n"
    assert re.fullmatch(f"{timing}Eval result: epoch 2, .*\n{timing}", capsys.readouterr().out)
    model.eval(DATA, seen)
    assert seen.steps[6:] == [1, 2, 3]


@pytest.mark.parametrize("monitor", ["eval_loss", "mae"])
def test_early_stopping_goes_back_to_the_best_epoch(model, monitor):
    seen, stopping = Recorder(), EarlyStopping(monitor, patience=2, restore_best_weights=True)
    model.fit(20, DATA, HELD_OUT, callbacks=[seen, stopping], progress=False)
    best = int(np.argmin([results[monitor] for results in seen.results]))
    assert 3 < stopping.stopped_epoch == len(seen.results) == best + 3
    assert model.predict_network.weight.item() == seen.weights[best]


def test_early_stopping_says_what_it_cannot_watch(model):
    with pytest.raises(ValueError, match=r"'mae'.*not 'accuracy'"):
        model.fit(1, DATA, HELD_OUT, callbacks=EarlyStopping("accuracy"), progress=False)
    with pytest.warns(UserWarning, match="valid_dataset"):
        model.train(1, DATA, EarlyStopping(), progress=False)


def test_checkpoints_are_rotated_and_an_earlier_run_is_kept(model, tmp_path):
    config = CheckpointConfig(2, keep_checkpoint_max=2, append_info=["step_num", {"rate": 0.5}])
    for _ in range(2):
        saver = ModelCheckpoint("net", tmp_path, config)
        model.fit(3, DATA, HELD_OUT, callbacks=saver, progress=False)
    assert names(tmp_path) == ["net-3_2.ckpt", "net-3_3.ckpt", "net_1-3_2.ckpt", "net_1-3_3.ckpt"]
    saved = ad.load_checkpoint(saver.latest_ckpt_file_name, net := nn.Dense(1, 1, has_bias=False))
    assert net.weight.item() == model.predict_network.weight.item()
    assert (saved["step_num"].item(), saved["rate"].item()) == (9, 0.5)


def test_a_failed_save_deletes_nothing(model, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    saver = ModelCheckpoint("net", tmp_path, CheckpointConfig(keep_checkpoint_max=1))
    model.train(1, DATA, saver, progress=False)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="net-1_1"):
        model.train(1, DATA, saver, progress=False)
    assert names(tmp_path) == ["net-1_3.ckpt"]


def test_saving_by_the_clock_and_after_an_error(model, tmp_path, monkeypatch):
    now = [0]

    class Slow(train.Callback):
        def step_end(self, run_context):
            now[0] += 20
            if now[0] == 200:
                raise KeyboardInterrupt

    monkeypatch.setattr(train.model_checkpoint.time, "monotonic", lambda: now[0])
    config = CheckpointConfig(0, 30, 0, 1, exception_save=True, format="safetensors")
    with pytest.raises(KeyboardInterrupt):
        model.train(9, DATA, [Slow(), ModelCheckpoint("a", tmp_path, config)], progress=False)
    stems = ["a-1_2", "a-2_3", "a-3_2", "a-4_1_breakpoint"]
    assert names(tmp_path) == [f"{stem}.safetensors" for stem in stems]
