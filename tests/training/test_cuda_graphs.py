"""What CUDA graphs need of a task, as far as a CPU can show. test_gpu.py records real ones."""

import pytest
import torch

from support.batches import COUNTS, FAMILIES, SHAPES, batch_for, gradients_of, summed, task_of
from voxloom.data.buckets import pad
from voxloom.training.cuda_graphs import Packed

TASKS = [*FAMILIES, "transducer", "valle/nar/segment"]


class FirstWork:
    """As a graph does, it keeps the first function and its tensors, and only copies new bytes."""

    recorded = None

    def run(self, name, work, inputs):
        if not self.recorded:
            copy = torch.empty_like(inputs.buffer)
            self.recorded = (name, inputs.signature), work, copy, inputs.views(copy)
        key, first_work, copy, views = self.recorded
        assert key == (name, inputs.signature)
        copy.copy_(inputs.buffer)
        first_work(views)


@pytest.mark.parametrize("name", TASKS)
def test_one_graph_serves_every_batch_of_its_shape(name):
    task, graphs = task_of(name), FirstWork()
    gradients = gradients_of(task)
    for times, batch in (1, batch_for(name)), (3, batch_for(name, (20, 11), (5, 1))):
        gradients.clear()
        inputs = Packed(task.inputs(pad(batch, SHAPES[0]), 100))
        gradients.add_by_graph(graphs, inputs, {k: times * n for k, n in COUNTS.items()}, 100)
        found = times * gradients.of["model"]
        summed(gradients, batch)
        torch.testing.assert_close(found, gradients.of["model"], rtol=1e-5, atol=1e-6)
