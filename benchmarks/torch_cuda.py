"""What a tuned PyTorch program does on a GPU, where launching small kernels takes much of the time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


def as_graph(function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
    """Records `function` as one CUDA graph. It runs a few times first, with all its side effects."""
    inputs, graph, stream = [each.clone() for each in examples], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_CALLS):
            function(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        output = function(*inputs)

    def replay(*arguments: Tensor) -> Tensor:
        for recorded, argument in zip(inputs, arguments, strict=True):
            recorded.copy_(argument)
        graph.replay()
        return output

    return replay


def map_on_streams(streams: Sequence[Any], function: Callable[..., Any], *stacked: Tensor) -> list[Any]:
    """Like `map`, with each item on a stream of its own, so that their kernels overlap."""
    main, results = torch.cuda.current_stream(), []
    for stream, *arguments in zip(streams, *stacked, strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            results.append(function(*arguments))
    for stream in streams:
        main.wait_stream(stream)
    return results
