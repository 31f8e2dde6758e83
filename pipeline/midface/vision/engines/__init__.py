"""Run a network with OpenVINO or PyTorch."""
