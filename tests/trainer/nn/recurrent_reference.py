"""Writes recurrent_reference.inc: PyTorch's outputs and gradients for recurrent_test.cc.

    python tests/trainer/nn/recurrent_reference.py > tests/trainer/nn/recurrent_reference.inc
"""

import math

import torch

LENGTHS = [2, 0, 4, 1, 4]
INPUTS, UNITS, LAYERS = 3, 2, 2


def wave(shape: torch.Size, phase: int) -> torch.Tensor:
    """Values that the test can compute for itself."""
    values = [math.sin(0.7 * i + phase) for i in range(shape.numel())]
    return torch.tensor(values, dtype=torch.float32).reshape(shape)


def main() -> None:
    print(f"// Written by recurrent_reference.py with PyTorch {torch.__version__.split('+')[0]}.")
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        model = kind(INPUTS, UNITS, LAYERS, bidirectional=True)
        model.load_state_dict(
            {name: wave(p.shape, i) for i, (name, p) in enumerate(model.named_parameters())}
        )
        x = wave(torch.Size([sum(LENGTHS), INPUTS]), 100).requires_grad_()
        out = torch.cat([model(sequence)[0] for sequence in x.split(LENGTHS) if len(sequence)])
        (out * wave(out.shape, 200)).sum().backward()
        results = {"out": out, "x": x.grad, **{n: p.grad for n, p in model.named_parameters()}}
        for name, tensor in results.items():
            values = ", ".join(f"{value:.7f}F" for value in tensor.flatten().tolist())
            print(f'{{"{kind.__name__} {name}", {{{values}}}}},')


if __name__ == "__main__":
    main()
