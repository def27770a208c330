"""One model with every family of layer, trained by native code and by the Python back end."""

import numpy as np

import ad_compiler as ad
from ad_compiler import Tensor, nn


class Medley(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 4, embedding_table="uniform")
        self.local = nn.SequentialCell(
            nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.Dropout(p=0.2), nn.AvgPool1d(2, 2)
        ).recompute()
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def construct(self, ids):
        x, _ = self.lstm(self.local(self.embedding(ids).mT).mT)
        return self.attention(x, x, x)[0].mean(axis=1)


def trained(backend):
    ad.set_seed(0)
    net = Medley()
    optimizer = nn.Momentum(net.trainable_params(), nn.CosineDecayLR(0.1, 0.5, 5), 0.9)
    scaling = nn.DynamicLossScaleUpdateCell(4.0, 2, 2)
    step = nn.TrainOneStepWithLossScaleCell(nn.WithLossCell(net, nn.MSELoss()), optimizer, scaling)
    step = ad.compile(step.set_train(), backend=backend)
    for target in (1, np.inf, 1, 1):
        step(Tensor(np.random.randint(9, size=(3, 8))), Tensor(np.full((3, 4), target, np.float32)))
    return step.parameters_dict()


def test_native_training_agrees_with_the_readable_source():
    native, readable = trained("numba"), trained("python")
    assert (native["global_step"].item(), native["scale_sense"].item()) == (3, 4)
    for name, parameter in readable.items():
        np.testing.assert_allclose(native[name], parameter, rtol=1e-3, atol=1e-5, err_msg=name)
