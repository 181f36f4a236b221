"""The command's own process lasts as long as the run, so it must leave the GPU to the jobs."""

from unittest.mock import Mock

import torch

from pubdef.cli import main, run


def test_the_command_never_starts_cuda(world, monkeypatch):
    start_cuda = Mock(side_effect=RuntimeError("CUDA was started"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start_cuda)
    workflow = Mock(return_value=0)
    monkeypatch.setattr(run, "to_verdict", workflow)
    root = world[0]
    model = ["--factory", f"{root}/nets.py:build", "--weights", f"{root}/mine.pt"]
    assert main(["audit", str(root / "parts"), *model, "--harden"]) == 0
    workflow.assert_called_once()
    start_cuda.assert_not_called()
