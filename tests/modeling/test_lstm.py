import pytest
import torch

from densecap_d2.modeling.decoders.lstm.cell import GuidedLSTM


@torch.no_grad()
@pytest.mark.parametrize("guided", [True, False])
def test_both_paths_equal_the_equations_of_the_paper(guided):
    dim, lstm = 5, GuidedLSTM(5, guided=guided)
    xs, g = torch.randn(3, 4, dim), torch.randn(3, dim)
    W_ix, W_fx, W_cx, W_ox = lstm.lstm.weight_ih_l0[:, :dim].chunk(4)
    W_im, W_fm, W_cm, W_om = lstm.lstm.weight_hh_l0.chunk(4)
    W_ig, W_fg, W_cg, W_og = (lstm.lstm.weight_ih_l0[:, -dim:] * guided).chunk(4)
    b_i, b_f, b_c, b_o = lstm.lstm.bias_ih_l0.chunk(4)

    fused = lstm(xs, g, [4, 4, 4])
    m = c = torch.zeros(3, dim)
    state = None
    for t, x in enumerate(xs.unbind(1)):
        i = torch.sigmoid(x @ W_ix.T + m @ W_im.T + g @ W_ig.T + b_i)  # (1)
        f = torch.sigmoid(x @ W_fx.T + m @ W_fm.T + g @ W_fg.T + b_f)  # (2)
        o = torch.sigmoid(x @ W_ox.T + m @ W_om.T + g @ W_og.T + b_o)  # (3)
        c = f * c + i * torch.tanh(x @ W_cx.T + m @ W_cm.T + g @ W_cg.T + b_c)  # (4)
        m = o * torch.tanh(c)  # (5)

        state = lstm.step(state, lstm.project(x)) if state else lstm.start(g, lstm.project(x))
        torch.testing.assert_close((state.hidden, state.cell, state.input_gate), (m, c, i))
        torch.testing.assert_close(fused[:, t], m)
